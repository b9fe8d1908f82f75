/* The protocol `s3`: a request becomes the objects that it reads, lists, writes or deletes. */
#include "broker/gateway/protocols/aws_signing.h"

#include "broker/gateway/protocols/s3_operation.h"
#include "broker/gateway/protocols/s3_region.h"
#include "broker/upstream/sigv4.h"
#include "broker/upstream/xml.h"

#include <inttypes.h>

#define COPY_HEADER "X-Amz-Copy-Source"
#define BUCKET_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum {
    S3_KEY_MAX = 1024, /* S3's own limits */
    S3_BATCH_MAX = 1000,
    S3_BUCKET_MAX = 255,
    S3_BATCH_BODY_MAX = 2 << 20,
};

/* On an origin with an s3 rule, all that is not signed for another service is S3's. */
static bool s3_claims(const struct client_request *request)
{
    struct reader service = aws_scope_of(request).service;
    size_t s3_cursor = 0, aws_cursor = 0;

    if (!request_route(request, "s3", &s3_cursor))
        return false;
    return !service.left || reader_is(service, "s3") || !request_route(request, "aws", &aws_cursor);
}

static bool host_names_bucket(const struct client_request *request,
                              const struct origin_route *route)
{
    struct reader host = reader_of_text(request->host);

    return route->subject && reader_skip(&host, route->subject) &&
           (route->in_host || reader_skip(&host, ".s3.") || reader_skip(&host, ".s3-"));
}

/* Takes the bucket from the host, or else from the decoded path, which is left as the key. */
static bool take_bucket(const struct client_request *request, struct reader *path,
                        struct reader *bucket, struct err *err)
{
    bool path_style = false;
    size_t cursor = 0;

    (void)reader_skip(path, "/");
    for (const struct origin_route *route; (route = request_route(request, "s3", &cursor));) {
        if (host_names_bucket(request, route)) {
            *bucket = reader_of_text(route->subject);
            return true;
        }
        /* A host that only a wildcard names may be another bucket's. */
        path_style |= text_equal(route->origin, buf_text(&request->origin));
    }
    if (!path_style)
        return err_set(err, ERR_OUT_OF_SCOPE, "see the buckets with `chit-shim grants`",
                       "%s is not the host of a granted bucket", request->host);
    if (!reader_field(path, '/', bucket))
        return err_set(err, ERR_OUT_OF_SCOPE, "name a bucket; `chit-shim grants` shows them",
                       "no s3 rule allows a request for no bucket, such as ListBuckets");
    return true;
}

static bool add_object(struct client_request *request, const char *op, struct reader bucket,
                       struct reader key, struct err *err)
{
    struct reader rest = bucket;

    reader_span(&rest, BUCKET_BYTES);
    if (bucket.left == 0 || bucket.left > S3_BUCKET_MAX || rest.left || reader_peek(&bucket) == '.')
        return err_set(err, ERR_MALFORMED, "name the bucket itself, not an ARN or an access point",
                       "the request has no valid bucket name");
    if (key.left > S3_KEY_MAX || memchr(key.at, '\0', key.left))
        return err_set(err, ERR_MALFORMED, "use a shorter key, in UTF-8",
                       "a key has a NUL, or more than %d bytes", S3_KEY_MAX);
    request_add_part(request, (struct action_part){op, lossless_copy(&request->arena, key),
                                                   arena_copy(&request->arena, bucket)});
    return true;
}

/* Names stay encoded: every known one is plain, so any other is refused all the same. */
static bool decode_params(const struct client_request *request, struct s3_params *params,
                          struct buf *prefix, struct err *err)
{
    struct reader in = buf_reader(&request->query), param, name;

    while (reader_field(&in, '&', &param) && reader_field(&param, '=', &name)) {
        if (s3_params_have(params, name))
            return err_set(err, ERR_MALFORMED, "send it once", "the parameter %.*s is repeated",
                           (int)name.left, name.at);
        ARRAY_ADD(params, name);
        if (reader_is(name, "prefix"))
            (void)!buf_add_unpercent(prefix, param); /* respelling has made it well-formed */
    }
    return true;
}

/* Adds the read of a copy's source, and spells the header so that it can mean nothing else. */
static bool add_copy_source(struct client_request *request, struct err *err)
{
    struct reader in = reader_of_text(headers_get(&request->headers, COPY_HEADER)), source, bucket;
    AUTO(buf) decoded = {0};
    AUTO(buf) version = {0};
    AUTO(buf) spelt = {0};

    (void)reader_skip(&in, "/");
    bool ok = reader_field(&in, '?', &source) && buf_add_unpercent(&decoded, source) &&
              (!in.left || (reader_skip(&in, "versionId=") && buf_add_unpercent(&version, in)));
    struct reader key = buf_reader(&decoded);
    if (!ok || !reader_until(&key, "/", &bucket) || key.left == 0)
        return err_set(err, ERR_MALFORMED, "write it as BUCKET/KEY, percent-encoded",
                       COPY_HEADER " does not name an object");
    if (!add_object(request, "read", bucket, key, err))
        return false;
    buf_add_percent(&spelt, buf_reader(&decoded), "/");
    buf_add_text(&spelt, version.len ? "?versionId=" : "");
    buf_add_percent(&spelt, buf_reader(&version), "");
    headers_set(&request->headers, COPY_HEADER, buf_text(&spelt));
    return true;
}

static bool bad_batch(const char *what, struct err *err)
{
    return err_set(err, ERR_MALFORMED,
                   "send plain XML in UTF-8, with one Key in each Object, as the AWS SDKs do",
                   "the body of DeleteObjects %s", what);
}

static bool is_batch_detail(const char *path)
{
    return TEXT_IN(path, "/Delete", "/Delete/Quiet", "/Delete/Object/ETag",
                   "/Delete/Object/LastModifiedTime", "/Delete/Object/Size");
}

static bool add_batch(struct client_request *request, struct reader bucket, struct err *err)
{
    AUTO(xml) xml = {.in = request->body};
    size_t closed = 0;
    enum xml_step step;

    if (headers_get(&request->headers, "Content-Encoding"))
        return bad_batch("has a Content-Encoding", err);
    while ((step = xml_next(&xml)) == XML_ELEMENT) {
        const char *path = xml.path.data;
        if (text_equal(path, "/Delete/Object/Key") && xml.text.len) {
            if (request->action.part_count == S3_BATCH_MAX)
                return err_set(err, ERR_TOO_LARGE, "split the batch",
                               "DeleteObjects names more than %d keys", S3_BATCH_MAX);
            if (!add_object(request, "delete", bucket, buf_reader(&xml.text), err))
                return false;
        } else if (text_equal(path, "/Delete/Object")) {
            if (++closed != request->action.part_count)
                return bad_batch("has an Object without exactly one Key", err);
        } else if (text_equal(path, "/Delete/Object/VersionId")) {
            if (xml.text.len)
                return err_set(err, ERR_OUT_OF_SCOPE, "delete the key without a VersionId",
                               "no s3 rule allows deleting a version for good");
        } else if (!is_batch_detail(path)) {
            return bad_batch("has an unknown or empty element", err);
        }
    }
    return (step == XML_DONE && closed > 0) || bad_batch("is not a list of keys", err);
}

/* What the request line and the headers say. */
struct s3_request {
    struct buf path, prefix; /* decoded */
    struct s3_params params;
    struct reader bucket, key;
    const struct s3_operation *operation;
};

static void s3_request_drop(struct s3_request *s3)
{
    buf_drop(&s3->path);
    buf_drop(&s3->prefix);
    free(s3->params.at);
}

static bool read_head(struct client_request *request, struct s3_request *s3, struct err *err)
{
    if (!aws_respell_s3_path(request, err) || !aws_respell_query(request, err) ||
        !aws_check_signable(request, err))
        return false;
    (void)!buf_add_unpercent(&s3->path, buf_reader(&request->path));
    s3->key = buf_reader(&s3->path);
    if (!take_bucket(request, &s3->key, &s3->bucket, err) ||
        !decode_params(request, &s3->params, &s3->prefix, err))
        return false;
    s3->operation = s3_operation_find(request->method, s3->key.left > 0, &s3->params, err);
    return s3->operation && s3_check_headers(&request->headers, err) &&
           s3_read_acl(request, s3->operation, err);
}

static bool is_batch(const struct s3_operation *operation)
{
    return text_equal(operation->name, "DeleteObjects");
}

static bool describe(struct client_request *request, const struct s3_request *s3, struct err *err)
{
    const struct s3_operation *operation = s3->operation;
    struct reader key = operation->on_object ? s3->key : buf_reader(&s3->prefix);
    bool copies = headers_get(&request->headers, COPY_HEADER);
    const char *name = copies ? operation->as_copy : operation->name;

    if (!name)
        return err_set(err, ERR_MALFORMED, "leave the header out", "%s takes no " COPY_HEADER,
                       operation->name);
    if (is_batch(operation) ? !add_batch(request, s3->bucket, err)
                            : !add_object(request, operation->op, s3->bucket, key, err))
        return false;
    request->action.operation = name;
    return !copies || add_copy_source(request, err);
}

static enum parse_state s3_read(struct client_request *request, struct err *err)
{
    AUTO(s3_request) s3 = {0};

    /* The head of a batch is checked before its body comes, and once more with all of it. */
    if (request->state && !request->body_complete)
        return READ_MORE;
    if (!read_head(request, &s3, err) || !s3.operation)
        return READ_FAILED;
    if (!request->state)
        aws_note_target(request, "s3");
    if (is_batch(s3.operation) && !request->body_complete)
        return READ_MORE;
    return describe(request, &s3, err) ? READ_DONE : READ_FAILED;
}

/* A server other than AWS has one region, which the secret knows and the sandbox need not. */
static bool s3_attach(struct client_request *request, const struct credential *credential,
                      struct mask *mask, struct err *err)
{
    const struct aws_target *target = request->state;
    struct reader labels;
    const char *region =
        aws_owns_host(reader_of_text(request->host), &labels) ? target->region : credential->region;

    /* Google's storage speaks this protocol too, with a token. */
    if (credential->type == CREDENTIAL_TOKEN)
        return attach_token(request, credential, "Bearer", mask, err);
    return aws_sign_again(request, credential, "s3", region, mask, err);
}

static void s3_refuse(UNUSED const struct client_request *request, const struct err *err,
                      struct own_reply *refusal)
{
    aws_refuse_xml(err, "", "", refusal);
}

static bool s3_asks_for_stored_part(const struct client_request *request)
{
    struct reader query = buf_reader(&request->query), pair;

    while (reader_field(&query, '&', &pair))
        if (reader_skip(&pair, "partNumber="))
            return true;
    return false;
}

/* Its clients know an error by the code in the body. */
static const char *s3_range_error(uint64_t size, struct buf *body)
{
    buf_printf(body,
               "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>InvalidRange</Code>"
               "<Message>The requested range is not satisfiable</Message>"
               "<ActualObjectSize>%" PRIu64 "</ActualObjectSize></Error>",
               size);
    return "application/xml";
}

const struct protocol protocol_s3 = {
    .name = "s3",
    .body_max = S3_BATCH_BODY_MAX,
    .own_paths = true,
    .stored_replies = true,
    .claims = s3_claims,
    .find_token = aws_find_token,
    .read = s3_read,
    .attach = s3_attach,
    .check_reply = s3_check_region,
    .refuse = s3_refuse,
    .asks_for_stored_part = s3_asks_for_stored_part,
    .range_error = s3_range_error,
};
