#include "broker/gateway/protocols/protocol.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

static const struct protocol *const protocols[] = {&protocol_s3, &protocol_aws, &protocol_git,
                                                   &protocol_graphql};

const struct protocol *protocol_for(const struct client_request *request)
{
    for (size_t i = 0; i < COUNT(protocols); i++)
        if (protocols[i]->claims(request))
            return protocols[i];
    return &protocol_http;
}

bool protocol_for_named_url(const struct client_request *request, const struct protocol **protocol)
{
    if ((*protocol)->judges_named_urls && request_route(request, (*protocol)->name, &(size_t){0}))
        return false;
    *protocol = &protocol_http;
    return true;
}

bool protocol_agent_needs_text(struct reader user_agent)
{
    for (size_t i = 0; i < COUNT(protocols); i++)
        if (protocols[i]->text_only_agent &&
            reader_skip(&user_agent, protocols[i]->text_only_agent))
            return true;
    return false;
}

/* The gate has seen to it that all of these are ASCII. */
json_t *protocol_begin_action(const struct protocol *protocol, const struct client_request *request)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s*}", "type", protocol->name, "origin",
                     request->origin.data, "method", request->method, "path", request->path.data,
                     "query", request->query.len ? request->query.data : NULL);
}

static void add_basic(struct buf *out, const char *username, const char *token)
{
    AUTO(buf) pair = {0};

    buf_printf(&pair, "%s:%s", username ? username : "x-access-token", token);
    buf_add_base64(out, pair.data, pair.len, BASE64_PADDED);
}

bool attach_token(struct client_request *request, const json_t *credential, const char *scheme,
                  struct mask *mask, struct err *err)
{
    const char *token = json_get_string(credential, "token");
    const char *header = json_get_string(credential, "header");
    AUTO(buf) value = {0};
    AUTO(buf) basic = {0};

    if (!token || !text_equal(json_get_string(credential, "type"), "token"))
        return err_set(err, ERR_UNSUPPORTED, "use a rule that fits the kind of the secret",
                       "the grant's credential cannot be attached to this kind of request");
    if (!header)
        header = "Authorization";
    if (json_object_get(credential, "scheme") || strcasecmp(header, "Authorization") != 0)
        scheme = json_get_string(credential, "scheme");
    if (scheme && scheme[0]) {
        buf_add_text(&value, scheme);
        buf_add_char(&value, ' ');
    }
    if (scheme && strcasecmp(scheme, "Basic") == 0)
        add_basic(&basic, json_get_string(credential, "username"), token);
    buf_add_text(&value, basic.len ? basic.data : token);
    headers_set(&request->headers, header, buf_text(&value));
    /* An echo may drop the padding. */
    buf_truncate(&basic, strcspn(buf_text(&basic), "="));
    mask_add(mask, basic.data);
    mask_add(mask, token);
    return true;
}
