#include "broker/gateway/protocols/aws_signing.h"

#include "broker/upstream/sigv4.h"
#include "broker/upstream/xml.h"

#include <strings.h>

#define PAYLOAD_HEADER "X-Amz-Content-Sha256"
#define LOWER "abcdefghijklmnopqrstuvwxyz"

enum { SHA256_HEX_LEN = 64 };

struct aws_scope aws_scope_of(const struct client_request *request)
{
    struct reader in = reader_of_text(headers_get(&request->headers, "Authorization")), skipped;
    struct aws_scope scope, none = {reader_of_text(""), reader_of_text(""), reader_of_text("")};

    if (reader_skip(&in, "AWS ") && reader_until(&in, ":", &none.key_id)) /* version 2 */
        return none;
    if (reader_skip(&in, SIGV4_ALGORITHM " ") && reader_until(&in, "Credential=", &skipped) &&
        reader_until(&in, "/", &scope.key_id) && reader_until(&in, "/", &skipped) &&
        reader_until(&in, "/", &scope.region) && reader_until(&in, "/", &scope.service))
        return scope;
    return none;
}

void aws_find_token(const struct client_request *request, struct buf *token)
{
    struct reader key_id = aws_scope_of(request).key_id;

    buf_add(token, key_id.at, key_id.left);
}

/* Such as eu-west-1 or us-gov-east-1. */
static bool looks_like_region(struct reader label)
{
    return reader_span(&label, LOWER).left == 2 && reader_span(&label, LOWER "-").left > 2 &&
           reader_span(&label, "0123456789").left && label.left == 0;
}

static struct reader region_of(const struct client_request *request)
{
    struct reader claimed = aws_scope_of(request).region, labels, label = reader_of_text("");

    if (aws_owns_host(reader_of_text(request->host), &labels)) {
        (void)reader_chop(&labels, ".vpce");
        while (reader_field(&labels, '.', &label))
            continue;
    }
    if (looks_like_region(label) && aws_is_scope_word(label))
        return label;
    return aws_is_scope_word(claimed) ? claimed : reader_of_text("us-east-1");
}

void aws_note_target(struct client_request *request, const char *service)
{
    struct arena *arena = &request->arena;
    struct aws_target *target = request->state = arena_alloc(arena, 1, sizeof *target);

    *target =
        (struct aws_target){arena_text(arena, service), arena_copy(arena, region_of(request))};
}

static void swap(struct buf *a, struct buf *b)
{
    struct buf old = *a;

    *a = *b;
    *b = old;
}

bool aws_respell_query(struct client_request *request, struct err *err)
{
    struct reader in = buf_reader(&request->query), param;
    AUTO(buf) spelt = {0};
    AUTO(buf) name = {0};
    AUTO(buf) value = {0};

    for (size_t count = 0; reader_field(&in, '&', &param);) {
        if (param.left == 0)
            continue;
        if (++count > SIGV4_PARAMS_MAX)
            return err_set(err, ERR_TOO_LARGE, "send the parameters in the body",
                           "the query has more than %d parameters", SIGV4_PARAMS_MAX);
        if (!sigv4_decode_param(param, &name, &value, err))
            return false;
        buf_add_text(&spelt, count > 1 ? "&" : "");
        buf_add_percent(&spelt, buf_reader(&name), "");
        buf_add_text(&spelt, memchr(param.at, '=', param.left) ? "=" : "");
        buf_add_percent(&spelt, buf_reader(&value), "");
    }
    swap(&request->query, &spelt);
    return true;
}

/* AWS reads a bare plus in a key as a space and MinIO as a plus; both read %2B as a plus. */
bool aws_respell_s3_path(struct client_request *request, struct err *err)
{
    AUTO(buf) decoded = {0};
    AUTO(buf) spelt = {0};

    if (!buf_add_unpercent(&decoded, buf_reader(&request->path)))
        return err_set(err, ERR_MALFORMED, "write a percent sign as %25",
                       "the path has a bad percent escape");
    buf_add_percent(&spelt, buf_reader(&decoded), "/");
    swap(&request->path, &spelt);
    return true;
}

static bool is_presigned(const struct client_request *request)
{
    struct reader in = buf_reader(&request->query), param, name;

    while (reader_field(&in, '&', &param))
        if (reader_field(&param, '=', &name) && (reader_is_nocase(name, "X-Amz-Signature") ||
                                                 reader_is_nocase(name, "AWSAccessKeyId") ||
                                                 reader_is_nocase(name, "X-Amz-Credential") ||
                                                 reader_is_nocase(name, "X-Amz-Security-Token")))
            return true;
    return false;
}

static bool is_signable_payload(const char *marker)
{
    struct reader in = reader_of_text(marker);

    return reader_is(in, "UNSIGNED-PAYLOAD") ||
           reader_is(in, "STREAMING-UNSIGNED-PAYLOAD-TRAILER") ||
           (reader_span(&in, "0123456789abcdef").left == SHA256_HEX_LEN && in.left == 0);
}

bool aws_check_signable(const struct client_request *request, struct err *err)
{
    const char *payload = headers_get(&request->headers, PAYLOAD_HEADER);

    if (request->upgrade)
        return err_set(err, ERR_UNSUPPORTED, "use the service's HTTP API",
                       "a WebSocket to AWS cannot be signed again");
    if (text_starts(headers_get(&request->headers, "Authorization"), "AWS4-ECDSA"))
        return err_set(err, ERR_UNSUPPORTED, "use a regional endpoint",
                       "a SigV4A request (AWS4-ECDSA-P256-SHA256) cannot be signed again");
    if (is_presigned(request))
        return err_set(err, ERR_UNSUPPORTED,
                       "request the URL without its signature parameters; chit signs it",
                       "a presigned URL cannot be signed again");
    if (headers_count(&request->headers, PAYLOAD_HEADER) > 1)
        return err_set(err, ERR_MALFORMED, "send it once", PAYLOAD_HEADER " is repeated");
    if (payload && !is_signable_payload(payload))
        return err_set(err, ERR_UNSUPPORTED,
                       "switch off the client's chunk signing, or send UNSIGNED-PAYLOAD",
                       "a body sent as %.64s cannot be signed again", payload);
    return true;
}

static bool must_be_signed(const char *name)
{
    return strncasecmp(name, "x-amz", strlen("x-amz")) == 0
               ? strcasecmp(name, "X-Amzn-Trace-Id")
               : strcasecmp(name, "Content-MD5") == 0 || strcasecmp(name, "Content-Type") == 0;
}

static bool sign_headers(struct client_request *request, struct sigv4_request *signing,
                         struct err *err)
{
    AUTO_FREE struct sigv4_header *chosen = xcalloc(request->headers.count + 1, sizeof *chosen);
    AUTO(buf) authorization = {0};
    size_t count = 0;

    chosen[count++] = (struct sigv4_header){"Host", request->host};
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct header *header = &request->headers.at[i];
        if (must_be_signed(header->name))
            chosen[count++] = (struct sigv4_header){header->name, header->value};
    }
    signing->headers = chosen;
    signing->header_count = count;
    if (!sigv4_sign(signing, &authorization, err))
        return false;
    headers_set(&request->headers, "Authorization", authorization.data);
    return true;
}

bool aws_sign_again(struct client_request *request, const struct credential *credential,
                    const char *service, const char *region, struct mask *mask, struct err *err)
{
    const char *token = credential->session_token;
    struct short_text now = sigv4_time(clock_wall());
    struct sigv4_request signing = {
        .method = request->method,
        .path = buf_text(&request->path),
        .query = buf_text(&request->query),
        .time = now.text,
        .region = region,
        .service = service,
        .key_id = credential->access_key_id,
        .secret_key = credential->secret_access_key,
    };
    AUTO(buf) hash = {0};

    if (!signing.key_id || !signing.secret_key || !token || !region)
        return err_set(err, ERR_UNSUPPORTED, "give the template a secret of the kind aws",
                       "this grant's credential cannot sign an AWS request");
    mask_add(mask, token);
    mask_add(mask, signing.secret_key);
    mask_add(mask, signing.key_id);
    headers_remove(&request->headers, "Date");
    headers_set(&request->headers, "X-Amz-Date", now.text);
    headers_set(&request->headers, "X-Amz-Security-Token", token);
    if (text_equal(service, "s3") && !headers_get(&request->headers, PAYLOAD_HEADER))
        headers_set(&request->headers, PAYLOAD_HEADER, "UNSIGNED-PAYLOAD");
    /* The upstream checks the body against a hash that the client states, so the body can stream.
     */
    signing.payload_hash = headers_get(&request->headers, PAYLOAD_HEADER);
    if (!signing.payload_hash) {
        sigv4_add_hash(&hash, request->body);
        signing.payload_hash = hash.data;
    }
    return sign_headers(request, &signing, err);
}

const char *aws_error_code(const struct err *err, bool s3)
{
    switch (err_status(err->code)) {
    case 401:
        return err->code == ERR_TOKEN_EXPIRED ? "ExpiredToken" : "InvalidToken";
    case 403:
        return "AccessDenied";
    case 429:
        return s3 ? "SlowDown" : "Throttling";
    default:
        return err_status(err->code) >= 500 ? "ServiceUnavailable" : "InvalidRequest";
    }
}

void aws_add_error_text(struct buf *out, const struct err *err)
{
    buf_printf(out, "chit: %s%s%s", err->message, err->hint[0] ? "; " : "", err->hint);
}

void aws_refuse_xml(const struct err *err, const char *before, const char *after,
                    struct own_reply *refusal)
{
    AUTO(buf) text = {0};

    aws_add_error_text(&text, err);
    refusal->content_type = "application/xml";
    buf_printf(&refusal->body,
               "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n%s<Error><Code>%s</Code><Message>",
               before, aws_error_code(err, !before[0]));
    buf_add_xml(&refusal->body, buf_text(&text));
    buf_printf(&refusal->body, "</Message></Error>%s\n", after);
}
