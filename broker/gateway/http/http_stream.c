#include "broker/gateway/http/http_stream.h"

#include "base/text.h"
#include "broker/gateway/http/api_call.h"
#include "broker/gateway/http/client_token.h"
#include "broker/gateway/http/http1_server.h"
#include "broker/gateway/http/relay.h"
#include "broker/gateway/keeper_link/route_table.h"
#include "broker/gateway/net/gateway_loop.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { TOKEN_MAX = 256, RECORDED_PATH_MAX = 1024 };

static size_t held_total;

static void hold(struct exchange *exchange, size_t len)
{
    held_total = held_total - exchange->held + len;
    exchange->held = len;
}

static bool is_api_call(const struct exchange *exchange)
{
    return exchange->request.origin.len == 0 && !exchange->client->tunnel.len;
}

static void enter(struct exchange *exchange, enum phase phase)
{
    exchange->phase = phase;
    /* An approval takes as long as it takes; the keeper bounds that. */
    if (phase == PHASE_ASKING || phase == PHASE_RECORDING)
        exchange->client->deadline = 0;
    else if (phase != PHASE_ABORTED)
        client_allow(exchange->client, TRANSFER_IDLE_TIMEOUT);
}

static void write_refusal(struct exchange *exchange, const struct err *err)
{
    const struct protocol *protocol = exchange->protocol;
    struct refusal *content = &exchange->own.content;

    buf_drop(&content->body);
    content->status = err_status(err->code);
    exchange->own.error = err_name(err->code);
    if (protocol && protocol->refuse) {
        protocol->refuse(&exchange->request, err, content);
    } else if (exchange->client->from_git) {
        refusal_text(err, content);
    } else if (!is_api_call(exchange)) {
        refusal_json(err, content);
    } else {
        json_auto_t *problem = err_to_problem(err);
        content->content_type = "application/problem+json";
        buf_add_json(&content->body, problem);
    }
}

static void answer_now(struct exchange *exchange)
{
    buf_drop(&exchange->request.body);
    hold(exchange, 0);
    enter(exchange, PHASE_ANSWERING);
    server_wake(exchange->client);
}

static void answer_error(struct exchange *exchange, const struct err *err)
{
    write_refusal(exchange, err);
    answer_now(exchange);
}

/* Whether the keeper refused; the client is then told so. */
static bool pass_on_refusal(struct exchange *exchange, const struct answer *answer)
{
    exchange->ask = NULL;
    if (answer->fields)
        return false;
    exchange->own.retry_after = answer->retry_after;
    answer_error(exchange, &answer->refusal);
    return true;
}

static void on_recorded(void *exchange, const struct answer *answer)
{
    if (!pass_on_refusal(exchange, answer))
        answer_now(exchange);
}

static json_t *optional_text(const char *text, size_t max)
{
    return text && text[0] ? json_stringn(text, strnlen(text, max)) : NULL;
}

static bool record_refusal(struct exchange *exchange, const struct err *err,
                           answer_handler *handler, struct err *failure)
{
    const struct client_request *request = &exchange->request;
    const char *origin = request->origin.len ? request->origin.data : exchange->client->tunnel.data;
    json_t *message = json_pack(
        "{s:s, s:o, s:s*, s:o*, s:o*}", "op", "refuse", "error", err_to_problem(err), "origin",
        origin, "method", optional_text(request->method, sizeof request->method), "path",
        origin ? optional_text(request->path.data, RECORDED_PATH_MAX) : NULL);

    return link_ask(message, handler, exchange, &exchange->ask, failure);
}

/* The gateway's own refusal, which is recorded before the client hears of it. */
static void refuse(struct exchange *exchange, const struct err *err)
{
    struct err failure;

    write_refusal(exchange, err);
    buf_drop(&exchange->request.body);
    hold(exchange, 0);
    if (record_refusal(exchange, err, on_recorded, &failure))
        enter(exchange, PHASE_RECORDING);
    else
        answer_error(exchange, &failure);
}

void exchange_record_unreadable(struct exchange *exchange)
{
    struct err reason, ignored;

    err_set(&reason, ERR_MALFORMED, SEND_PLAIN_HTTP,
            "the request is not valid HTTP/1.1, or its head is too large");
    if (record_refusal(exchange, &reason, NULL, &ignored))
        exchange->ask = NULL; /* so that it is not cancelled when the exchange is freed */
}

static void on_api_answer(void *arg, const struct answer *answer)
{
    struct exchange *exchange = arg;
    struct refusal *content = &exchange->own.content;

    if (pass_on_refusal(exchange, answer))
        return;
    const json_t *body = json_object_get(answer->fields, "body");
    content->status = (unsigned)json_get_integer(answer->fields, "status");
    content->content_type = "application/json";
    if (body)
        buf_add_json(&content->body, body);
    answer_now(exchange);
}

static void call_api(struct exchange *exchange)
{
    json_t *message = NULL;
    struct err err;

    if (agent_api_message(&exchange->request, exchange->client->pid, &message, &err) &&
        link_ask(message, on_api_answer, exchange, &exchange->ask, &err))
        enter(exchange, PHASE_ASKING);
    else
        answer_error(exchange, &err);
}

/* The headers that an LFS server supplied for this URL. They are credentials too. */
static void add_supplied_headers(struct exchange *exchange)
{
    static const char *const framing[] = {"Host", "Content-Length", "Expect", NULL};
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(exchange->followed, "headers"), name, value) {
        const char *text = json_string_value(value);

        if (!text || header_name_in(name, framing))
            continue;
        headers_set(&exchange->request.headers, name, text);
        if (strcasecmp(name, "Authorization") == 0)
            mask_add(&exchange->transfer.mask, strchr(text, ' ') ? strchr(text, ' ') + 1 : text);
    }
    headers_remove_hop(&exchange->request.headers);
}

static void on_transfer_change(void *arg)
{
    struct exchange *exchange = arg;

    if (exchange->phase == PHASE_FORWARDING)
        client_allow(exchange->client, TRANSFER_IDLE_TIMEOUT);
    server_wake(exchange->client);
}

static void on_decision(void *arg, const struct answer *answer)
{
    struct exchange *exchange = arg;
    struct transfer *transfer = &exchange->transfer;

    if (pass_on_refusal(exchange, answer))
        return;
    transfer->request = &exchange->request;
    transfer->protocol = exchange->protocol;
    transfer->use = json_incref((json_t *)answer->fields);
    transfer->repeat = repeat_for(exchange->action, transfer->use, loop_now());
    transfer->push.commands = json_object_get(exchange->action, "refs");
    transfer->on_change = on_transfer_change;
    transfer->owner = exchange;
    credential_remove_headers(&exchange->request);
    if (exchange->followed)
        add_supplied_headers(exchange);
    enter(exchange, PHASE_FORWARDING);
    transfer_start(transfer);
    if (!exchange->request.body_complete)
        server_wake(exchange->client);
}

static bool ask_keeper(struct exchange *exchange, struct err *err)
{
    AUTO(buf) token = {0};

    credential_find_token(&exchange->request, exchange->protocol, &token);
    if (!buf_check(&token, err))
        return false;
    if (token.len > TOKEN_MAX)
        return err_set(err, ERR_TOKEN_UNKNOWN, "get a token with `chit-shim token`, or send none",
                       "the token is too long to be one of chit's");
    json_auto_t *message = json_pack("{s:s, s:O}", "op", "use", "action", exchange->action);
    if (exchange->followed &&
        json_object_set(message, "followed", json_object_get(exchange->followed, "grant")) != 0)
        return err_no_memory(err);
    if (token.len &&
        json_object_set_new(message, "token", json_bytes(reader_of(token.data, token.len))) != 0)
        return err_no_memory(err);
    if (!link_ask(MOVE(message), on_decision, exchange, &exchange->ask, err))
        return false;
    enter(exchange, PHASE_ASKING);
    return true;
}

static bool check_body_size(struct exchange *exchange, size_t max, struct err *err)
{
    const struct client_request *request = &exchange->request;

    hold(exchange, request->body.len);
    if (request->body.len > max)
        return err_set(err, ERR_TOO_LARGE, "split the request",
                       "chit would have to read more than %zu bytes of the body to judge it", max);
    if (held_total > HELD_BODIES_MAX)
        return err_set(err, ERR_LIMIT, "wait for earlier requests, then try again",
                       "this task's requests hold more than %d bytes that are not yet judged",
                       HELD_BODIES_MAX);
    return buf_check(&request->body, err);
}

static bool read_request(struct exchange *exchange, struct err *err)
{
    const struct protocol *protocol = exchange->protocol;
    struct client_request *request = &exchange->request;

    if (!buf_check(&request->body, err))
        return false;
    enum parse_state reading = protocol->read(request, exchange->action, err);
    if (reading == READ_FAILED)
        return false;
    if (reading == READ_DONE)
        return ask_keeper(exchange, err);
    if (request->body_complete)
        return err_set(err, ERR_MALFORMED, "send the whole request",
                       "the body ends before it says what the request does");
    return check_body_size(exchange, protocol->body_max, err);
}

static void advance(struct exchange *exchange)
{
    struct err err;

    if (exchange->protocol) {
        if (!read_request(exchange, &err))
            refuse(exchange, &err);
    } else if (!check_body_size(exchange, API_BODY_MAX, &err)) {
        answer_error(exchange, &err);
    } else if (exchange->request.body_complete) {
        call_api(exchange);
    }
    if (exchange->client->gone)
        exchange_hang_up(exchange);
}

/* Git's own endpoints are judged by git rules and get the credential, whoever named them. */
static bool take_followed(struct exchange *exchange)
{
    struct client_request *request = &exchange->request;
    json_t *named = request->upgrade ? NULL : follow_find(request, loop_now());
    size_t cursor = 0;

    exchange->transfer.verify = json_incref(json_object_get(named, "verify"));
    if (!named || (exchange->protocol == &protocol_git && request_route(request, "git", &cursor)))
        return false;
    exchange->followed = json_incref(named);
    exchange->protocol = &protocol_http;
    buf_truncate(&request->path, 0);
    buf_add_text(&request->path, json_get_string(named, "path"));
    buf_truncate(&request->query, 0);
    buf_add_text(&request->query, json_get_string(named, "query"));
    return true;
}

static bool choose_protocol(struct exchange *exchange, struct err *err)
{
    struct client_request *request = &exchange->request;

    request->routes = routes_for(request->origin.data);
    if (!request->routes)
        return err_no_memory(err);
    exchange->protocol = protocol_for(request);
    if (!take_followed(exchange) && !exchange->protocol->own_paths) {
        if (!gate_settle_path(&request->path, err))
            return false;
        credential_remove_from_query(&request->query);
        /* Again, for an escape may have hidden the name of an endpoint. */
        exchange->protocol = protocol_for(request);
    }
    if (!buf_check(&request->path, err) || !buf_check(&request->query, err))
        return false;
    exchange->action = request_action(request, exchange->protocol);
    return exchange->action || err_no_memory(err);
}

void exchange_begin(struct exchange *exchange, const struct request_line *line)
{
    struct client_request *request = &exchange->request;
    bool has_body = headers_get(&request->headers, "Content-Length") ||
                    headers_get(&request->headers, "Transfer-Encoding");
    struct err err;

    enter(exchange, PHASE_READING);
    if (!gate_check(line, request, &err)) {
        /* Where this request ends, and so where the next would begin, is in doubt. */
        exchange->must_close = true;
        exchange->body_refused = has_body;
        refuse(exchange, &err);
    } else if (exchange->client->refusal) {
        exchange->must_close = true;
        exchange->protocol = protocol_for(request);
        answer_error(exchange, exchange->client->refusal);
    } else if (is_api_call(exchange) || choose_protocol(exchange, &err)) {
        advance(exchange);
    } else {
        refuse(exchange, &err);
    }
}

bool exchange_add_body(struct exchange *exchange, struct reader bytes)
{
    struct buf *body = &exchange->request.body;

    if (exchange->phase == PHASE_ASKING && body->len >= WINDOW)
        return false;
    if (exchange->phase == PHASE_FORWARDING && !transfer_has_room(&exchange->transfer))
        return false;
    if (exchange->client->deadline)
        client_allow(exchange->client, TRANSFER_IDLE_TIMEOUT);
    /* After a refusal the body is drained, since clients read no reply until they have sent it. */
    if (exchange->phase == PHASE_RECORDING || exchange->phase >= PHASE_ANSWERING)
        return true;
    buf_add(body, bytes.at, bytes.left);
    if (exchange->phase == PHASE_READING)
        advance(exchange);
    else if (exchange->phase == PHASE_FORWARDING)
        transfer_body_grew(&exchange->transfer);
    return true;
}

void exchange_end_body(struct exchange *exchange)
{
    exchange->request.body_complete = true;
    if (exchange->phase == PHASE_READING)
        advance(exchange);
    else if (exchange->phase == PHASE_FORWARDING)
        transfer_body_grew(&exchange->transfer);
}

/* A client that has only closed its sending half still gets the broker's own replies. */
void exchange_hang_up(struct exchange *exchange)
{
    struct err reason;

    if (!exchange->protocol ||
        (exchange->phase != PHASE_ASKING &&
         (exchange->phase != PHASE_FORWARDING || exchange->transfer.reported)))
        return;
    if (exchange->phase == PHASE_FORWARDING)
        transfer_hang_up(&exchange->transfer);
    err_set(&reason, ERR_UNAVAILABLE, "", HUNG_UP);
    client_cut(exchange->client, &reason);
}

void exchange_sweep(struct exchange *exchange)
{
    if (exchange->phase != PHASE_FORWARDING)
        return;
    transfer_tell_progress(&exchange->transfer);
    if (exchange->relay)
        relay_sweep(exchange->relay);
}

void exchange_abort(struct exchange *exchange, const struct err *reason)
{
    link_cancel(&exchange->ask);
    if (exchange->phase == PHASE_FORWARDING)
        transfer_abort(&exchange->transfer, reason);
    enter(exchange, PHASE_ABORTED);
    server_wake(exchange->client);
}

void exchange_answer_failure(struct exchange *exchange)
{
    const struct err *failure = &exchange->transfer.failure;

    transfer_abort(&exchange->transfer, failure);
    if (failure->code == ERR_FORBIDDEN)
        refuse(exchange, failure);
    else
        answer_error(exchange, failure);
}

void exchange_free(struct exchange *exchange)
{
    link_cancel(&exchange->ask);
    if (exchange->transfer.use && !exchange->transfer.reported)
        transfer_hang_up(&exchange->transfer);
    hold(exchange, 0);
    transfer_drop(&exchange->transfer);
    client_request_drop(&exchange->request);
    json_decref(exchange->action);
    json_decref(exchange->followed);
    buf_drop(&exchange->own.content.body);
    wipe_free(exchange->target);
    free(exchange);
}

void exchanges_cut(const char *key, const char *id)
{
    struct err reason;

    err_set(&reason, ERR_TOKEN_REVOKED, "", "cut, because the %s was revoked", key);
    follow_forget(key, id);
    for (struct client *client = clients_first(); client; client = TAILQ_NEXT(client, entry)) {
        const struct exchange *exchange = client->exchange;

        if (exchange && exchange->phase == PHASE_FORWARDING &&
            text_equal(json_get_string(exchange->transfer.use, key), id))
            client_cut(client, &reason);
    }
}
