/* How the protocols s3 and aws read a request. */
#include "broker/gateway/protocols/aws_signing.h"

#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define BATCH(objects) "<Delete xmlns=\"x\">" objects "<Quiet>true</Quiet></Delete>"
#define OBJECT(key) "<Object><Key>" key "</Key></Object>"
#define SIGNED(region, service)                                                                    \
    "Authorization: AWS4-HMAC-SHA256 Credential=k/20300101/" region "/" service "/aws4_request\n"
#define FORM "Content-Type: application/x-www-form-urlencoded\n"
#define JSON "Content-Type: application/x-amz-json-1.0\n"

struct row {
    const char *line;    /* METHOD HOST/TARGET */
    const char *outcome; /* the action in short, or ! and a part of the error */
    const char *headers, *body;
};

static struct route_set routes_of(const struct client_request *request)
{
    const char *host = request->host;
    bool virtual = text_starts(host, "data.");
    const char *origin = virtual                       ? "https://data.s3.test"
                         : text_equal(host, "s3.test") ? "https://s3.test"
                                                       : "https://*.test";
    static struct origin_route routes[2];

    routes[0] = (struct origin_route){origin, "s3", "data", .in_host = virtual};
    routes[1] = (struct origin_route){origin, "aws", "cloudwatch"};
    routes_replace(&(struct routing){{routes, COUNT(routes)}}, &(struct arena){0});
    return routes_for(strchr(origin, '*') ? "https://any.test" : origin);
}

static void fill(struct client_request *request, const struct row *row)
{
    struct reader line = reader_of_text(row->line), method, host, path, field, name;
    struct reader headers = reader_of_text(row->headers);

    assert_true(reader_until(&line, " ", &method));
    assert_true(reader_until(&line, "/", &host));
    if (!reader_field(&line, '?', &path))
        path = line;
    memcpy(request->method, method.at, method.left);
    buf_printf(&request->origin, "https://%.*s", (int)host.left, host.at);
    request->host = request->origin.data + strlen("https://");
    buf_printf(&request->path, "/%.*s", (int)path.left, path.at);
    buf_add(&request->query, line.at, line.left);
    while (reader_field(&headers, '\n', &field) && reader_until(&field, ": ", &name))
        headers_add(&request->headers, name, field);
    request->routes = routes_of(request);
    request->length = row->body ? (int64_t)strlen(row->body) : 0;
    request->body_complete = !row->body;
}

static void summarise(const struct action *action, struct buf *out)
{
    const char *const fields[] = {action->subject, action->region, action->operation};

    for (size_t i = 0; i < COUNT(fields); i++)
        if (fields[i])
            buf_printf(out, "%s%s", out->len ? " " : "", fields[i]);
    for (size_t i = 0; i < action->part_count; i++)
        buf_printf(out, " %s:%s/%s", action->parts[i].op, action->parts[i].within,
                   action->parts[i].name);
}

static void check(const struct protocol *protocol, const struct row *row,
                  struct client_request *request)
{
    AUTO(buf) outcome = {0};
    struct err err = {0};

    fill(request, row);
    enum parse_state reading = protocol->read(request, &err);
    if (reading == READ_MORE) {
        request->body = reader_of_text(row->body);
        request->body_complete = true;
        reading = protocol->read(request, &err);
    }
    summarise(&request->action, &outcome);
    if (row->outcome[0] == '!' ? reading != READ_FAILED || !strstr(err.message, row->outcome + 1)
                               : reading != READ_DONE || !text_equal(outcome.data, row->outcome))
        fail_msg("%s: got \"%s\" (%s), wanted \"%s\"", row->line, buf_text(&outcome), err.message,
                 row->outcome);
}

static void check_all(const struct protocol *protocol, const struct row *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO(client_request) request = {0};
        check(protocol, &rows[i], &request);
    }
}

static void s3_names_each_object(void **state)
{
    static const struct row rows[] = {
        {"GET s3.test/data/a%20b+%25%C3%A9", "GetObject read:data/a b+%é"},
        {"GET s3.test/data%2Fa//../b?x-id=GetObject", "GetObject read:data/a//../b"},
        {"HEAD data.s3.test/other/k?versionId=1", "HeadObject read:data/other/k"},
        {"GET data.s3.test//k", "GetObject read:data//k"},
        {"GET s3.test/data?list-type=2&prefix=a+b%2B/", "ListObjectsV2 list:data/a b+/"},
        {"GET s3.test/data/?%70refix=a/", "ListObjects list:data/a/"},
        {"GET data.s3.test/?versions", "ListObjectVersions list:data/"},
        {"POST s3.test/data/k?uploads", "CreateMultipartUpload write:data/k"},
        {"PUT s3.test/data/k?partNumber=1&uploadId=u", "UploadPart write:data/k"},
        {"DELETE s3.test/data/k?uploadId=u", "AbortMultipartUpload write:data/k"},
        {"DELETE s3.test/data/k", "DeleteObject delete:data/k"},
        {"PUT s3.test/data/k", "PutObject write:data/k",
         "x-amz-acl: private\nx-amz-trailer: x-amz-checksum-crc32\n"
         "x-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER\n"},
        {"PUT s3.test/data/k", "CopyObject write:data/k read:other/a b?",
         "X-Amz-Copy-Source: /other/a%20b%3F?versionId=1\n"},
        {"PUT s3.test/data/k?partNumber=1&uploadId=u", "UploadPartCopy write:data/k read:other/s",
         "x-amz-copy-source: other%2Fs\n"},
        {"POST s3.test/data?delete", "DeleteObjects delete:data/a& delete:data/b", NULL,
         BATCH(OBJECT("a&amp;") OBJECT("&#98;"))},
    };

    (void)state;
    check_all(&protocol_s3, rows, COUNT(rows));
}

static void s3_refuses_all_else(void **state)
{
    static const struct row rows[] = {
        {"GET s3.test/", "!ListBuckets"},
        {"GET s3.test//data/k", "!bucket name"},
        {"GET s3.test/../data/k", "!bucket name"},
        {"GET other.test/data/k", "!not the host of a granted bucket"},
        {"GET s3.test/data/a%00", "!NUL"},
        {"GET s3.test/data/k?acl", "!with ?acl"},
        {"GET s3.test/data/k?%61cl", "!with ?acl"},
        {"PUT s3.test/data/k?tagging", "!with ?tagging"},
        {"PUT s3.test/data/k?uploadId=u&retention", "!with ?retention"},
        {"GET s3.test/data?policy&prefix=a/", "!with ?policy"},
        {"GET s3.test/data?session", "!with ?session"},
        {"GET s3.test/data?location&prefix=a/", "!with ?prefix"},
        {"GET s3.test/data?prefix=a/&%70refix=", "!repeated"},
        {"DELETE s3.test/data/k?versionId=1", "!with ?versionId"},
        {"DELETE data.s3.test/", "!DELETE on a bucket"},
        {"PUT s3.test/data/", "!PUT on a bucket"},
        {"GET s3.test/data/k", "!x-amz-acl", "x-amz-acl: public-read\n"},
        {"PUT s3.test/data/k", "!x-amz-acl", "x-amz-acl: private\nx-amz-acl: public-read\n"},
        {"PUT s3.test/data/k", "!X-Amz-Grant-Read", "X-Amz-Grant-Read: id=1\n"},
        {"PUT s3.test/data/k", "!x-amz-trailer", "x-amz-trailer: x-amz-acl\n"},
        {"PUT s3.test/data/k", "!snowball", "x-amz-meta-snowball-auto-extract: true\n"},
        {"DELETE s3.test/data/k", "!x-minio-force-delete", "x-minio-force-delete: true\n"},
        {"PUT s3.test/data/k", "!repeated", "x-amz-copy-source: a/b\nx-amz-copy-source: c/d\n"},
        {"PUT s3.test/data/k", "!bucket name", "x-amz-copy-source: arn:aws:s3:x/object/k\n"},
        {"PUT s3.test/data/k", "!does not name an object", "x-amz-copy-source: a/b?acl\n"},
        {"GET s3.test/data/k", "!takes no", "x-amz-copy-source: a/b\n"},
        {"POST s3.test/data", "!POST form upload"},
        {"GET s3.test/data/k?X-Amz-Signature=1", "!presigned"},
        {"GET s3.test/data/k", "!SigV4A", "Authorization: AWS4-ECDSA-P256-SHA256 x\n"},
        {"PUT s3.test/data/k", "!STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
         "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD\n"},
        {"POST s3.test/data?delete", "!not a list", NULL, BATCH("")},
        {"POST s3.test/data?delete", "!not a list", NULL, BATCH(OBJECT("a")) BATCH(OBJECT("b"))},
        {"POST s3.test/data?delete", "!exactly one", NULL, BATCH(OBJECT("a</Key><Key>b"))},
        {"POST s3.test/data?delete", "!exactly one", NULL, BATCH("<Object/>" OBJECT("a"))},
        {"POST s3.test/data?delete", "!unknown", NULL, BATCH(OBJECT("a") "<object/>")},
        {"POST s3.test/data?delete", "!a version", NULL,
         BATCH("<Object><Key>a</Key><VersionId>1</VersionId></Object>")},
        {"POST s3.test/data?delete", "!Content-Encoding", "Content-Encoding: gzip\n",
         BATCH(OBJECT("a"))},
    };

    (void)state;
    check_all(&protocol_s3, rows, COUNT(rows));
}

static void s3_forwards_what_it_judged(void **state)
{
    static const struct row row = {"PUT s3.test/data/a+b;%7e?uploadId=x+y;&&partNumber=1",
                                   "UploadPartCopy write:data/a+b;~ read:data/c+d#",
                                   "x-amz-copy-source: /data/c+d#\n"};
    AUTO(client_request) request = {0};

    (void)state;
    check(&protocol_s3, &row, &request);
    assert_string_equal(request.path.data, "/data/a%2Bb%3B~");
    assert_string_equal(request.query.data, "uploadId=x%20y%3B&partNumber=1");
    assert_string_equal(headers_get(&request.headers, "x-amz-copy-source"), "data/c%2Bd%23");
}

static void a_batch_has_at_most_a_thousand_keys(void **state)
{
    AUTO(buf) body = {0};

    (void)state;
    buf_add_text(&body, "<Delete>");
    for (int i = 0; i <= 1000; i++)
        buf_add_text(&body, OBJECT("k"));
    buf_add_text(&body, "</Delete>");
    check_all(&protocol_s3,
              &(struct row){"POST s3.test/data?delete", "!1000 keys", NULL, body.data}, 1);
}

static void aws_names_the_operation_where_it_is_certain(void **state)
{
    static const struct row rows[] = {
        {"POST x.test/", "sqs eu-west-1 Send", SIGNED("eu-west-1", "sqs") FORM, "a=1&Action=Send"},
        {"GET x.eu-north-1.amazonaws.com/?Action=List", "cloudwatch eu-north-1 List"},
        {"POST x.test/", "cloudwatch r Put",
         SIGNED("r", "monitoring") JSON "X-Amz-Target: A_1.Put\n", "{}"},
        {"POST x.test/service/S/operation/Get", "cloudwatch us-east-1 Get", "smithy-protocol: x\n"},
        {"DELETE x.test/f/1?Action=List", "cloudwatch us-east-1"},
        {"DELETE x.test/f/1?Action=List", "!more than one", JSON "X-Amz-Target: A.Drop\n"},
        {"GET x.test/f/1?action=a-b", "cloudwatch us-east-1"},
        {"GET a.lambda-url.test/?Action=a-b", "cloudwatch us-east-1"},
        {"POST x.test/service/S/operation/Get", "cloudwatch us-east-1", "smithy-protocol: x\n",
         "Action=Drop"},
        {"POST x.test/?Action=List", "cloudwatch us-east-1", FORM "Content-Encoding: gzip\n", "z"},
        {"POST x.test/", "!more than one operation", FORM "X-Amz-Target: A.List\n", "Action=Drop"},
        {"POST x.test/?Action=List", "!more than one operation", FORM, "%41ction=Drop"},
        {"POST x.test/", "!not a name", FORM, "Action=List*"},
        {"POST x.test/", "!names no service", SIGNED("r", "a b")},
        {"POST x.test/", "!EVENTS", "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-EVENTS\n"},
    };

    (void)state;
    check_all(&protocol_aws, rows, COUNT(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(s3_names_each_object),
        cmocka_unit_test(s3_refuses_all_else),
        cmocka_unit_test(s3_forwards_what_it_judged),
        cmocka_unit_test(a_batch_has_at_most_a_thousand_keys),
        cmocka_unit_test(aws_names_the_operation_where_it_is_certain),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
