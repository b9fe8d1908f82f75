/* The protocols s3 and aws. The input is "METHOD TARGET", header lines, a blank line and a body. */
#include "broker/gateway/protocols/aws_signing.h"

#include "base/text.h"
#include "broker/upstream/xml.h"

#include <stdlib.h>
#include <string.h>

static bool fill(struct client_request *request, struct reader *in)
{
    static struct origin_route routes[] = {{"https://s3.test", "s3", "data"},
                                           {"https://s3.test", "aws", "sqs"}};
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
    routes_replace(&(struct routing){{routes, COUNT(routes)}}, &(struct arena){0});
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

static void add_action(struct buf *out, const struct action *action)
{
    struct err err;

    if (!message_put(out, &(struct message){MSG_USE, .use = {*action}}, &err))
        abort();
}

/* What is forwarded must read as the same action again, and must be fit to sign. */
static void check_accepted(const struct protocol *protocol, struct client_request *request)
{
    static const struct credential credential = {CREDENTIAL_AWS, .access_key_id = "id",
                                                 .secret_access_key = "key", .session_token = "t",
                                                 .region = "r"};
    AUTO(buf) first = {0};
    AUTO(buf) again = {0};
    AUTO(mask) mask = {0};
    struct err err;

    add_action(&first, &request->action);
    request->action = (struct action){0};
    request->state = NULL;
    if (protocol->read(request, &err) != READ_DONE)
        abort();
    add_action(&again, &request->action);
    if (first.len != again.len || memcmp(first.data, again.data, first.len) != 0 ||
        !protocol->attach(request, &credential, &mask, &err))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size);
    AUTO(client_request) request = {0};
    AUTO(buf) token = {0};
    struct err err;

    if (!fill(&request, &in))
        return 0;
    const struct protocol *protocol = protocol_s3.claims(&request) ? &protocol_s3 : &protocol_aws;
    protocol->find_token(&request, &token);
    enum parse_state reading = protocol->read(&request, &err);
    if (reading == READ_MORE) {
        request.body = in;
        request.body_complete = true;
        reading = protocol->read(&request, &err);
    }
    if (reading == READ_MORE)
        abort();
    if (reading == READ_DONE)
        check_accepted(protocol, &request);
    else
        check_refusal(protocol, &request, &err);
    return 0;
}
