/* The protocol `aws`: any AWS service. The gateway names the service and, where the request shows
 * it, the operation. AWS itself enforces actions and resources, through the session policy. */
#include "broker/gateway/protocols/aws_signing.h"

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/core/override.h"
#include "broker/upstream/sigv4.h"

#include <strings.h>

/* Most services sign the whole body, so it must be read before the headers can go. */
enum { AWS_BODY_MAX = 12 << 20, OPERATION_MAX = 128 };

/* The few services whose name in policies is not their name in signatures. */
static const struct {
    const char *in_policy, *in_signature;
} renamed[] = {{"cloudwatch", "monitoring"}, {"tag", "tagging"}};

static const char *signing_name(const char *service)
{
    for (size_t i = 0; i < COUNT(renamed); i++)
        if (text_equal(renamed[i].in_policy, service))
            return renamed[i].in_signature;
    return service;
}

static bool aws_claims(const struct client_request *request)
{
    size_t cursor = 0;

    return request_route(request, "aws", &cursor) != NULL;
}

/* The service that the client signed for; without a signature, the only one on this origin. */
static bool find_service(const struct client_request *request, struct buf *service, struct err *err)
{
    struct reader claimed = aws_scope_of(request).service;
    const char *found = NULL;
    size_t cursor = 0;

    for (const struct origin_route *route; (route = request_route(request, "aws", &cursor));) {
        const char *name = route->subject;
        if (!name || (claimed.left && !reader_is(claimed, signing_name(name))))
            continue;
        if (found && !claimed.left && !text_equal(found, name))
            return err_set(err, ERR_MALFORMED, "sign it with the placeholder keys",
                           "the request is not signed, and %s has more than one service",
                           request->host);
        found = name;
    }
    if (!found && !aws_is_scope_word(claimed))
        return err_set(err, ERR_MALFORMED, "sign it with an AWS SDK",
                       "the signature names no service");
    if (found)
        claimed = reader_of_text(found);
    buf_add(service, claimed.at, claimed.left);
    return true;
}

static bool has_content_type(const struct client_request *request, const char *start)
{
    const char *type = headers_get(&request->headers, "Content-Type");

    return type && strncasecmp(type, start, strlen(start)) == 0;
}

static bool is_form(const struct client_request *request)
{
    return has_content_type(request, "application/x-www-form-urlencoded");
}

static bool is_root(const struct client_request *request)
{
    return text_equal(buf_text(&request->path), "/");
}

static bool note_operation(struct buf *operation, struct reader name, struct err *err)
{
    struct reader rest = name;

    reader_span(&rest, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789");
    if (name.left == 0 || name.left > OPERATION_MAX || rest.left)
        return err_set(err, ERR_MALFORMED, "use the name from the service's API reference",
                       "the request's operation is not a name");
    if (operation->len)
        return err_set(err, ERR_MALFORMED, "name it once",
                       "the request names more than one operation");
    buf_add(operation, name.at, name.left);
    return true;
}

/* SDKs encode a semicolon, and some servers part the pairs at a bare one. */
static bool find_action_param(struct reader in, bool any_case, struct buf *operation,
                              struct err *err)
{
    struct reader pair, param, name;
    AUTO(buf) key = {0};
    AUTO(buf) value = {0};

    while (reader_field(&in, '&', &pair)) {
        while (reader_field(&pair, ';', &param)) {
            if (!reader_field(&param, '=', &name))
                continue;
            buf_truncate(&key, 0);
            (void)query_add_decoded(&key, name);
            if (!(any_case ? query_key_reads_as : text_equal)(buf_text(&key), "Action"))
                continue;
            (void)query_add_decoded(&value, param);
            if (!note_operation(operation, buf_reader(&value), err))
                return false;
        }
    }
    return true;
}

/* Takes the start of /service/NAME/operation/OPERATION. */
static bool is_smithy(const struct client_request *request, struct reader *path)
{
    struct reader service;

    *path = buf_reader(&request->path);
    return reader_skip(path, "/service/") && reader_until(path, "/operation/", &service);
}

static bool has_readable_form(const struct client_request *request)
{
    return is_form(request) && !headers_get(&request->headers, "Content-Encoding");
}

/* Looks in every place where one of AWS's styles names the operation. A service reads only one of
 * them, and chit cannot know which, so a second name is refused. */
static bool find_operation(const struct client_request *request, struct buf *operation,
                           struct err *err)
{
    const char *target = headers_get(&request->headers, "X-Amz-Target");
    const char *dot = target ? strrchr(target, '.') : NULL;
    struct reader path;
    bool smithy = is_smithy(request, &path);
    /* REST services have parameters of their own that are called `action`. */
    bool any_case = smithy || is_root(request);

    if (headers_count(&request->headers, "X-Amz-Target") > 1)
        return err_set(err, ERR_MALFORMED, "send it once", "X-Amz-Target is repeated");
    return (!smithy || note_operation(operation, path, err)) &&
           (!target || note_operation(operation, reader_of_text(dot ? dot + 1 : target), err)) &&
           find_action_param(buf_reader(&request->query), any_case, operation, err) &&
           (!has_readable_form(request) ||
            find_action_param(request->body, any_case, operation, err));
}

/* Whether the request is wholly in one RPC style, so that the service runs the operation that it
 * names. On a REST path a name is the client's mere claim, not a fact for the record. */
static bool is_plain_rpc(const struct client_request *request)
{
    struct reader path;

    if (is_smithy(request, &path))
        return headers_get(&request->headers, "Smithy-Protocol") &&
               (request->length == 0 || has_content_type(request, "application/cbor") ||
                has_content_type(request, "application/json"));
    if (headers_get(&request->headers, "X-Amz-Target"))
        return is_root(request) && has_content_type(request, "application/x-amz-json");
    return is_root(request) && (request->length == 0 || has_readable_form(request));
}

/* What these pass on is for the customer's own code, where `Action` may mean anything. */
static bool fronts_an_application(const struct client_request *request, const char *service)
{
    return text_equal(service, "execute-api") || strstr(request->host, ".lambda-url.");
}

static bool begin(struct client_request *request, struct err *err)
{
    AUTO(buf) service = {0};

    if (!aws_respell_query(request, err) || !aws_check_signable(request, err) ||
        !find_service(request, &service, err) ||
        (text_equal(service.data, "s3") && !aws_respell_s3_path(request, err)))
        return false;
    aws_note_target(request, service.data);
    return true;
}

static enum parse_state aws_read(struct client_request *request, struct err *err)
{
    AUTO(buf) operation = {0};

    if (!request->state && !begin(request, err))
        return READ_FAILED;
    const struct aws_target *target = request->state;
    bool s3 = text_equal(target->service, "s3");
    bool hash_stated = headers_get(&request->headers, "X-Amz-Content-Sha256");
    if (!request->body_complete && !s3 && (!hash_stated || is_form(request)))
        return READ_MORE;
    if (!s3 && !fronts_an_application(request, target->service) &&
        !find_operation(request, &operation, err))
        return READ_FAILED;
    const char *name = operation.len ? arena_text(&request->arena, operation.data) : NULL;
    if (is_plain_rpc(request))
        request->action.operation = name;
    else
        request->action.claimed_operation = name;
    request->action.subject = target->service;
    request->action.region = target->region;
    return READ_DONE;
}

static bool aws_attach(struct client_request *request, const struct credential *credential,
                       struct mask *mask, struct err *err)
{
    const struct aws_target *target = request->state;

    return aws_sign_again(request, credential, signing_name(target->service), target->region, mask,
                          err);
}

static void aws_refuse(const struct client_request *request, const struct err *err,
                       struct own_reply *refusal)
{
    const struct aws_target *target = request->state;
    struct reader service =
        target ? reader_of_text(target->service) : aws_scope_of(request).service;
    AUTO(buf) text = {0};

    if (reader_is(service, "s3")) {
        aws_refuse_xml(err, "", "", refusal);
    } else if (reader_is(service, "ec2")) {
        aws_refuse_xml(err, "<Response><Errors>", "</Errors></Response>", refusal);
    } else if (is_form(request) || reader_is(service, "route53") ||
               reader_is(service, "cloudfront")) {
        aws_refuse_xml(err, "<ErrorResponse>", "</ErrorResponse>", refusal);
    } else {
        aws_add_error_text(&text, err);
        json_auto_t *body =
            json_pack("{s:s, s:o, s:s}", "__type", aws_error_code(err, false), "message",
                      json_text(buf_text(&text)), "error", err_name(err->code));
        refusal->content_type = "application/json";
        buf_add_json(&refusal->body, body);
    }
}

const struct protocol protocol_aws = {
    .name = "aws",
    .body_max = AWS_BODY_MAX,
    .own_paths = true, /* a path may hold an encoded ARN */
    .claims = aws_claims,
    .find_token = aws_find_token,
    .read = aws_read,
    .attach = aws_attach,
    .refuse = aws_refuse,
};
