/* The protocols s3 and aws. The input is "METHOD TARGET", header lines, a blank line and a body. */
#include "broker/gateway/protocols/aws_signing.h"

#include "base/text.h"
#include "broker/upstream/xml.h"

#include <stdlib.h>
#include <string.h>

static bool fill(struct client_request *request, struct reader *in)
{
    struct reader line, method, path, name;

    if (!reader_until(in, "\n", &line) || memchr(line.at, '\0', line.left) ||
        !reader_until(&line, " ", &method) || method.left >= sizeof request->method ||
        reader_peek(&line) != '/' || !reader_field(&line, '?', &path))
        return false;
    memcpy(request->method, method.at, method.left);
    buf_add(&request->path, path.at, path.left);
    buf_add(&request->query, line.at, line.left);
    while (reader_field(in, '\n', &line) && reader_until(&line, ": ", &name))
        if (header_name_is_valid(name) && header_value_is_valid(line))
            headers_add(&request->headers, name, line);
    buf_add_text(&request->origin, "https://s3.test");
    request->host = "s3.test";
    request->length = (int64_t)in->left;
    routes_clear();
    routes_add(&(struct origin_route){"https://s3.test", "s3", .bucket = "data"});
    routes_add(&(struct origin_route){"https://s3.test", "aws", .service = "sqs"});
    request->routes = routes_for("https://s3.test");
    return true;
}

static void check_refusal(const struct protocol *protocol, const struct client_request *request,
                          const struct err *err)
{
    struct own_reply refusal = {0};

    protocol->refuse(request, err, &refusal);
    AUTO(buf) body = refusal.body;
    AUTO(xml) xml = {.in = reader_of(body.data, body.len)};
    enum xml_step step;

    while ((step = xml_next(&xml)) == XML_ELEMENT)
        continue;
    if (strstr(refusal.content_type, "xml") && step != XML_DONE)
        abort();
}

/* What is forwarded must read as the same action again, and must be fit to sign. */
static void check_accepted(const struct protocol *protocol, struct client_request *request,
                           const json_t *action)
{
    json_auto_t *again = json_object();
    json_auto_t *credential =
        json_pack("{s:s, s:s, s:s, s:s}", "access_key_id", "id", "secret_access_key", "key",
                  "session_token", "t", "region", "r");
    AUTO(mask) mask = {0};
    struct err err;

    request->free_state(MOVE(request->state));
    if (protocol->read(request, again, &err) != READ_DONE || !json_equal(action, again) ||
        !protocol->attach(request, credential, &mask, &err))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size);
    AUTO(client_request) request = {0};
    AUTO(buf) token = {0};
    json_auto_t *action = json_object();
    struct err err;

    if (!fill(&request, &in))
        return 0;
    const struct protocol *protocol = protocol_s3.claims(&request) ? &protocol_s3 : &protocol_aws;
    protocol->find_token(&request, &token);
    enum parse_state reading = protocol->read(&request, action, &err);
    if (reading == READ_MORE) {
        request.body = in;
        request.body_complete = true;
        reading = protocol->read(&request, action, &err);
    }
    if (reading == READ_MORE)
        abort();
    if (reading == READ_DONE)
        check_accepted(protocol, &request, action);
    else
        check_refusal(protocol, &request, &err);
    return 0;
}
