#include "broker/gateway/http/response.h"

#include "base/text.h"
#include "broker/gateway/http/http1_server.h"
#include "broker/gateway/http/relay.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { BLOCK_SIZE = 64 << 10 };

static enum MHD_Result queue(struct exchange *exchange, unsigned status,
                             struct MHD_Response *response, bool ok)
{
    if (!response)
        return MHD_NO;
    if (ok && (exchange->must_close || clients_draining()))
        ok = MHD_add_response_header(response, "Connection", "close");
    /* The result is on its way to the keeper before the client can see the end of the reply. */
    link_flush_results();
    exchange->replying = true;
    ok = ok && MHD_queue_response(exchange->client->connection, status, response);
    MHD_destroy_response(response);
    return ok ? MHD_YES : MHD_NO;
}

static bool add_own_headers(struct MHD_Response *response, const struct own_reply *own)
{
    char seconds[24];

    (void)snprintf(seconds, sizeof seconds, "%lld", (long long)own->retry_after);
    return MHD_add_response_header(response, "Content-Type", own->content.content_type) &&
           (!own->error || MHD_add_response_header(response, "Chit-Error", own->error)) &&
           (own->retry_after <= 0 || MHD_add_response_header(response, "Retry-After", seconds)) &&
           (own->content.status != MHD_HTTP_UNAUTHORIZED ||
            MHD_add_response_header(response, "WWW-Authenticate", "Bearer realm=\"chit\""));
}

static enum MHD_Result queue_own(struct exchange *exchange)
{
    const struct own_reply *own = &exchange->own;
    struct MHD_Response *response = MHD_create_response_from_buffer(
        own->content.body.len, own->content.body.data, MHD_RESPMEM_PERSISTENT);

    return queue(exchange, own->content.status, response,
                 response && !own->content.body.failed && add_own_headers(response, own));
}

static ssize_t read_body(void *arg, uint64_t position, char *room, size_t max)
{
    struct exchange *exchange = arg;
    struct transfer *transfer = &exchange->transfer;
    struct reader ready;
    enum flow flow = transfer_read(transfer, &ready);
    size_t len = MIN(ready.left, max);

    if (flow == FLOW_BROKEN)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (flow == FLOW_COMPLETE)
        link_flush_results();
    if (flow == FLOW_COMPLETE && len == 0)
        return MHD_CONTENT_READER_END_OF_STREAM;
    /* The last byte of a known length waits until the upstream is known to have ended well. */
    if (flow == FLOW_OPEN && len && (int64_t)(position + len) == transfer->reply.length) {
        if (transfer->failed)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        len--;
    }
    if (len == 0) {
        server_pause(exchange->client);
        return 0;
    }
    memcpy(room, ready.at, len);
    transfer_consume(transfer, len);
    exchange->client->burst.promised = len;
    client_allow(exchange->client, TRANSFER_IDLE_TIMEOUT);
    return (ssize_t)len;
}

/* The length is that of the body which a GET would have had. Where none is stated, libmicrohttpd
 * would send the last chunk of an empty body, unless it takes the client for an old one. */
static struct MHD_Response *create_bodiless(struct exchange *exchange)
{
    int64_t length = exchange->transfer.reply.length;

    if (length == LENGTH_UNKNOWN && !text_equal(exchange->request.method, "HEAD"))
        length = 0;
    struct MHD_Response *response = MHD_create_response_from_callback(
        length == LENGTH_UNKNOWN ? MHD_SIZE_UNKNOWN : (uint64_t)length, 1, read_body, exchange,
        NULL);
    if (response && length == LENGTH_UNKNOWN)
        (void)MHD_set_response_options(response, MHD_RF_HTTP_VERSION_1_0_ONLY, MHD_RO_END);
    return response;
}

static struct MHD_Response *create_forwarded(struct exchange *exchange, enum flow flow,
                                             struct reader ready)
{
    const struct reply *reply = &exchange->transfer.reply;

    if (reply->bodiless)
        return create_bodiless(exchange);
    if (flow == FLOW_COMPLETE)
        return MHD_create_response_from_buffer(ready.left, (void *)ready.at,
                                               MHD_RESPMEM_PERSISTENT);
    if (reply->length == LENGTH_UNKNOWN)
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1, read_body, exchange, NULL);
    return MHD_create_response_from_callback(
        (uint64_t)reply->length, (size_t)MIN(reply->length, BLOCK_SIZE), read_body, exchange, NULL);
}

/* libmicrohttpd takes neither a tab nor an empty value. */
static bool add_forwarded_headers(struct MHD_Response *response, struct reply *reply)
{
    for (size_t i = 0; i < reply->headers.count; i++) {
        struct header *header = &reply->headers.at[i];

        for (char *tab = strchr(header->value, '\t'); tab; tab = strchr(tab, '\t'))
            *tab = ' ';
        if (!MHD_add_response_header(response, header->name,
                                     header->value[0] ? header->value : " "))
            return false;
    }
    return true;
}

static enum MHD_Result queue_forwarded(struct exchange *exchange)
{
    struct reply *reply = &exchange->transfer.reply;
    struct reader ready;
    enum flow flow = transfer_read(&exchange->transfer, &ready);

    if (flow == FLOW_BROKEN) {
        exchange_answer_failure(exchange);
        return exchange->phase == PHASE_ANSWERING ? queue_own(exchange) : MHD_YES;
    }
    if (reply->coding == CODING_WEBSOCKET)
        return exchange->relay || relay_start(exchange) ? MHD_YES : MHD_NO;
    if (flow == FLOW_NO_HEAD || (flow == FLOW_OPEN && (reply->bodiless || reply->length == 0)))
        return MHD_YES;
    struct MHD_Response *response = create_forwarded(exchange, flow, ready);
    exchange->client->burst.head_first = flow == FLOW_COMPLETE && ready.left && !reply->bodiless;
    return queue(exchange, reply->status, response,
                 response && add_forwarded_headers(response, reply));
}

enum MHD_Result response_queue(struct exchange *exchange)
{
    if (exchange->phase == PHASE_ANSWERING)
        return queue_own(exchange);
    return exchange->phase == PHASE_FORWARDING ? queue_forwarded(exchange) : MHD_YES;
}
