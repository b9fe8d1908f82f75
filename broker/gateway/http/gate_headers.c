#include "broker/gateway/http/gate_headers.h"

#include "broker/gateway/http/gate.h"

/* With these a server would act on another method, path or user than the one that was judged. They
 * are refused, not dropped: without Impersonate-User a request would run with more rights. */
static const char *const overrides[] = {
    /* The method or the path */
    "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-Method",
    "X-Original-URL", "X-Original-URI", "X-Rewrite-URL", "X-Forwarded-Method", "X-Forwarded-Uri",
    "X-Forwarded-Path", "X-Envoy-Original-Path",
    /* The user, for a credential that may act as others */
    "Sudo", "Impersonate-*", "X-Impersonate-*", "As-User", "X-On-Behalf-Of", "X-Run-As",
    "X-Redmine-Switch-User", "X-Switch-User", "ES-Security-Runas-User",
    "Opendistro-Security-Impersonate-As", "MSCRMCallerID", "CallerObjectId",
    /* The user, as a proxy that has signed one in names it to the server behind */
    "X-WEBAUTH-*", "Remote-User", "Remote-Groups", "Remote-Email", "Remote-Name", "X-Remote-User",
    "X-Remote-Uid", "X-Remote-Group*", "X-Remote-Extra-*", "X-Forwarded-User*", "X-Forwarded-Email",
    "X-Forwarded-Groups", "X-Forwarded-Preferred-Username", "X-Forwarded-Access-Token",
    "X-Forwarded-Client-Cert", "X-SSL-Client-*", "SSL-Client-*", "X-Auth-Request-*",
    "X-Authenticated-User*", "X-Proxy-User", "X-Proxy-Roles", "X-Auth-CouchDB-*", "X-Authentik-*",
    "X-Pomerium-*", "OIDC-Claim-*", "Tailscale-User-*", "Cf-Access-Authenticated-User-*",
    "X-Goog-Authenticated-User-*", "X-MS-Client-Principal*", "X-Amzn-Oidc-*", NULL};

/* These say how the body is to be read, or what is meant, so each may stand only once. */
static const char *const singles[] = {
    "Host", "Content-Length", "Transfer-Encoding", "Content-Encoding", "Content-Type", NULL};

/* The gateway writes the first three itself. The others would speak for it to a server that trusts
 * its proxies, and CGI turns Proxy into the variable HTTP_PROXY. */
static const char *const consumed[] = {"Host",      "Content-Length", "Expect", "Forwarded",
                                       "X-Real-IP", "X-Forwarded-*",  "Proxy",  NULL};

static bool check_header(const struct headers *headers, const struct header *header,
                         struct err *err)
{
    const char *name = header->name;

    if (!header_name_is_valid(reader_of_text(name)))
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                       "a header name has a space or another character that is not allowed");
    if (!header_value_is_valid(reader_of_text(header->value)))
        return err_set(err, ERR_MALFORMED, SEND_PLAIN_HTTP,
                       "the header %.64s has a control character", name);
    bool single = header_name_in(name, singles);
    if (header_name_reads_as(name, overrides) || (!single && header_name_reads_as(name, singles)))
        return err_set(err, ERR_UNSUPPORTED, SEND_WHAT_YOU_MEAN,
                       "the header %.64s could change what the request means", name);
    if (single && headers_count(headers, name) > 1)
        return err_set(err, ERR_MALFORMED, "send it once", "the header %s is repeated", name);
    return true;
}

bool gate_check_headers(const struct headers *headers, size_t target_len, struct err *err)
{
    size_t size = target_len;

    if (headers->count > REQUEST_HEADERS_MAX)
        return err_set(err, ERR_TOO_LARGE, "send fewer headers",
                       "the request has more than %d headers", REQUEST_HEADERS_MAX);
    for (size_t i = 0; i < headers->count; i++) {
        if (!check_header(headers, &headers->at[i], err))
            return false;
        size += strlen(headers->at[i].name) + strlen(headers->at[i].value);
    }
    return size <= REQUEST_HEAD_MAX ||
           err_set(err, ERR_TOO_LARGE, "send shorter headers",
                   "the head of the request is over %d bytes", REQUEST_HEAD_MAX);
}

void gate_remove_consumed_headers(struct headers *headers)
{
    headers_remove_hop(headers);
    for (size_t i = headers->count; i-- > 0;)
        if (header_name_reads_as(headers->at[i].name, consumed))
            headers_remove_at(headers, i);
}
