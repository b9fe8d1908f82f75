#include "broker/gateway/http/http_transfer.h"

#include "base/text.h"
#include "broker/gateway/body/mask_known.h"
#include "broker/gateway/keeper_link/keeper_link.h"
#include "broker/gateway/net/gateway_loop.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

enum { PROGRESS_STEP_MIN = 256 << 10, PROGRESS_STEPS = 32 };

static size_t edited_total;

static struct result result_so_far(const struct transfer *transfer)
{
    return (struct result){.use = json_get_integer(transfer->use, "use"),
                           .status = transfer->reply.status,
                           .bytes_up = transfer->bytes_up,
                           .bytes_down = transfer->bytes_down,
                           .sends = transfer->earlier_sends + transfer->attempt.sent,
                           .duration = loop_now() - transfer->started_at,
                           .error = transfer->failed ? transfer->failure.message : NULL};
}

static void report(struct transfer *transfer)
{
    if (transfer->reported)
        return;
    struct result result = result_so_far(transfer);
    result.push = push_report_finish(&transfer->push, result.status);
    transfer->reported = true;
    link_send_result(&result);
}

void transfer_tell_progress(struct transfer *transfer)
{
    if (transfer->reported || transfer->bytes_up + transfer->bytes_down == transfer->bytes_told)
        return;
    struct result so_far = result_so_far(transfer);
    transfer->bytes_told = so_far.bytes_up + so_far.bytes_down;
    link_send_progress(&so_far);
}

/* The steps grow with the transfer, so a large one costs the keeper few messages. */
static void count_bytes(struct transfer *transfer, int64_t *counter, size_t len)
{
    *counter += (int64_t)len;
    if (transfer->bytes_up + transfer->bytes_down - transfer->bytes_told >=
        MAX(PROGRESS_STEP_MIN, transfer->bytes_told / PROGRESS_STEPS))
        transfer_tell_progress(transfer);
}

void transfer_continue(struct transfer *transfer, json_t *use)
{
    report(transfer);
    json_decref(transfer->use);
    transfer->use = json_incref(use);
    transfer->repeat = (struct repeat){0}; /* it borrowed from the old answer */
    transfer->started_at = loop_now();
    transfer->bytes_up = transfer->bytes_down = transfer->bytes_told = 0;
    transfer->earlier_sends = 0;
    transfer->reported = false;
    /* It ended while the keeper was deciding. */
    if (transfer->failed || transfer->filter.complete)
        report(transfer);
}

/* The first cause is the one that counts. Safe inside libcurl's callbacks. */
static void fail(struct transfer *transfer, const struct err *err)
{
    if (transfer->failed)
        return;
    transfer->failed = true;
    transfer->failure = *err;
    mask_apply(&transfer->mask, transfer->failure.message, strlen(transfer->failure.message));
    report(transfer);
    transfer->on_change(transfer->owner);
}

static struct follow_source follower_of(const struct transfer *transfer)
{
    return (struct follow_source){.grant = json_get_string(transfer->use, "grant"),
                                  .lease = json_get_string(transfer->use, "lease"),
                                  .origins = json_object_get(transfer->use, "follow"),
                                  .base = transfer->outgoing.url.data,
                                  .now = loop_now()};
}

static void resume(struct transfer *transfer, int direction)
{
    struct err err;

    if (!(transfer->paused & direction) || !transfer->job.easy)
        return;
    transfer->paused &= ~direction;
    CURLcode code = curl_easy_pause(transfer->job.easy, transfer->paused);
    /* A bad argument is a transfer that has just ended. Its own outcome is on its way. */
    if (code != CURLE_OK && code != CURLE_BAD_FUNCTION_ARGUMENT) {
        upstream_failure(transfer->job.easy, code, &err);
        transfer_abort(transfer, &err);
    }
}

static void stop_watching(struct transfer *transfer)
{
    if (!transfer->watching)
        return;
    transfer->watching = false;
    loop_forget(transfer->sentinel);
    fd_drop(&transfer->sentinel);
}

static void on_server_gone(void *arg, int fd, uint32_t events)
{
    (void)fd, (void)events;
    stop_watching(arg);
    resume(arg, CURLPAUSE_SEND);
}

/* libcurl ends no transfer whose upload is paused, not even when the server has closed. */
static bool watch_server(struct transfer *transfer, struct err *err)
{
    transfer->sentinel = fcntl(transfer->job.socket, F_DUPFD, 0);
    transfer->watching = transfer->sentinel >= 0;
    return loop_watch(transfer->sentinel, EPOLLRDHUP, on_server_gone, transfer) ||
           err_errno(err, "cannot watch the WebSocket");
}

static bool take_head(struct transfer *transfer, struct err *err)
{
    struct reply *reply = &transfer->reply;

    if (!outgoing_note_status(transfer->request, transfer->job.easy, reply->status))
        return err_no_memory(err);
    if (!reply_settle(reply, transfer->request, transfer->protocol, err) ||
        !range_narrow(&transfer->range, reply, &transfer->filter, err))
        return false;
    if (reply->coding == CODING_WEBSOCKET && !watch_server(transfer, err))
        return false;
    transfer->filter.coding = reply->coding;

    const char *location = headers_get(&reply->headers, "Location");
    struct follow_source follower = follower_of(transfer);
    if (location)
        (void)follow_url(&follower, reply_next_method(reply, transfer->request->method), location);
    if (reply->status / 100 == 2)
        (void)follow_action(&follower, "POST", transfer->verify, NULL);
    transfer->head_taken = true;
    transfer->on_change(transfer->owner);
    return true;
}

/* A large body is forgotten as it goes up. */
static bool can_start_over(const struct transfer *transfer)
{
    return !transfer->failed && transfer->bytes_up == (int64_t)transfer->sent;
}

static size_t on_header(char *line, size_t size, size_t count, void *arg)
{
    struct transfer *transfer = arg;
    struct reply *reply = &transfer->reply;
    struct err err;

    if (!reply_add_line(reply, reader_of(line, size * count), &transfer->mask, &err)) {
        fail(transfer, &err);
        return 0;
    }
    if (!reply->complete || transfer->head_taken)
        return size * count;
    if (can_start_over(transfer))
        transfer->pause = repeat_pause(&transfer->repeat, reply, loop_now());
    if (transfer->pause)
        return 0; /* which ends this attempt */
    if (take_head(transfer, &err))
        return size * count;
    fail(transfer, &err);
    return 0;
}

static size_t on_download(char *bytes, size_t size, size_t count, void *arg)
{
    struct transfer *transfer = arg;

    if (transfer->failed || !transfer->head_taken)
        return 0;
    if (filter_is_full(&transfer->filter)) {
        transfer->paused |= CURLPAUSE_RECV;
        return CURL_WRITEFUNC_PAUSE;
    }
    count_bytes(transfer, &transfer->bytes_down, size * count);
    push_report_feed(&transfer->push, &transfer->mask, reader_of(bytes, size * count));
    filter_feed(&transfer->filter, reader_of(bytes, size * count));
    transfer->on_change(transfer->owner);
    return size * count;
}

/* A WebSocket goes up as a body without a length, which stays open only if the server agrees. */
static bool upload_has_ended(const struct transfer *transfer)
{
    if (transfer->request->upgrade)
        return transfer->head_taken && !transfer->watching;
    return transfer->request->body_complete;
}

static size_t on_upload(char *room, size_t size, size_t count, void *arg)
{
    struct transfer *transfer = arg;
    const struct buf *body = &transfer->request->body;
    size_t len = MIN(size * count, body->len - transfer->sent);

    if (body->failed)
        return CURL_READFUNC_ABORT;
    if (len == 0 && !upload_has_ended(transfer)) {
        transfer->paused |= CURLPAUSE_SEND;
        return CURL_READFUNC_PAUSE;
    }
    memcpy(room, buf_text(body) + transfer->sent, len);
    if (!outgoing_note_body(&transfer->outgoing, transfer->job.easy, reader_of(room, len)))
        return CURL_READFUNC_ABORT;
    transfer->sent += len;
    count_bytes(transfer, &transfer->bytes_up, len);
    if (transfer->sent == body->len && body->len >= WINDOW)
        transfer->on_change(transfer->owner);
    return len;
}

static bool set_callbacks(CURL *easy, struct transfer *transfer)
{
    return !curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) &&
           !curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer) &&
           !curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_download) &&
           !curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer) &&
           !curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_upload) &&
           !curl_easy_setopt(easy, CURLOPT_READDATA, transfer);
}

static bool launch(struct transfer *transfer, bool new_connection, struct err *err)
{
    struct pool_job *job = &transfer->job;
    const struct client_request *request = transfer->request;

    transfer->attempt = (struct send_attempt){
        .origin = request->origin.data,
        .guard_address = json_get_bool(transfer->use, "guard_address"),
        .repeatable = transfer->repeat.only_reads,
    };
    if (!pool_take(job, err) || !outgoing_apply(&transfer->outgoing, request, job->easy, err))
        return false;
    if (!set_callbacks(job->easy, transfer) || !attempt_attach(&transfer->attempt, job->easy) ||
        curl_easy_setopt(job->easy, CURLOPT_FRESH_CONNECT,
                         (long)(new_connection || request->upgrade)))
        return err_no_memory(err);
    pool_start(job, transfer->pause);
    transfer->pause = 0;
    return true;
}

static void launch_again(struct transfer *transfer, bool new_connection)
{
    struct err err;

    pool_give_back(&transfer->job);
    outgoing_drop(&transfer->outgoing);
    headers_drop(&transfer->reply.headers);
    transfer->reply = (struct reply){0};
    transfer->earlier_sends += transfer->attempt.sent;
    transfer->paused = 0;
    transfer->sent = 0;
    transfer->bytes_up = 0;
    if (!launch(transfer, new_connection, &err))
        transfer_abort(transfer, &err);
}

/* WebSocket servers often close without ending TLS first, which newer versions of libcurl take for
 * a failure. The frames show the client whether anything is missing. */
static bool ended_well(const struct transfer *transfer, CURLcode code)
{
    long cause = 0;

    if (code == CURLE_RECV_ERROR && transfer->reply.coding == CODING_WEBSOCKET)
        return !curl_easy_getinfo(transfer->job.easy, CURLINFO_OS_ERRNO, &cause) && cause == 0;
    return code == CURLE_OK && transfer->head_taken;
}

static bool got_no_reply(const struct transfer *transfer)
{
    return transfer->attempt.sent && transfer->reply.size == 0;
}

static void explain_failure(const struct transfer *transfer, CURLcode code, struct err *err)
{
    const struct send_attempt *attempt = &transfer->attempt;

    if (code == CURLE_COULDNT_CONNECT && attempt->address_refused) {
        err_set(err, ERR_FORBIDDEN, "an admin can name the host in a rule, without a wildcard",
                "%s resolves to a private or link-local address, which a wildcard or followed "
                "host may not",
                transfer->request->host);
        return;
    }
    /* On a kept connection, the code only says how libcurl was stopped from sending again. */
    bool died = got_no_reply(transfer) && !attempt->connected_anew;
    upstream_failure(transfer->job.easy, code == CURLE_OK || died ? CURLE_GOT_NOTHING : code, err);
    if (got_no_reply(transfer) && !transfer->repeat.only_reads)
        err_hint(err, "the request may have taken effect, so check before you send it again");
}

static bool on_done(struct pool_job *job, CURLcode code)
{
    struct transfer *transfer = (struct transfer *)job;
    const struct send_attempt *attempt = &transfer->attempt;
    struct err err;

    if (ended_well(transfer, code)) {
        filter_end(&transfer->filter);
        if (transfer->reply.coding == CODING_IDENTITY && !transfer->request->edit_reply)
            report(transfer);
        transfer->on_change(transfer->owner);
        return true;
    }
    /* Each of these ends: the first closes one kept connection, the second has a deadline, and the
     * third goes to a new connection. */
    bool read_lost =
        got_no_reply(transfer) && !attempt->connected_anew && transfer->repeat.only_reads;
    if ((attempt->passed_over || transfer->pause || read_lost) && can_start_over(transfer)) {
        launch_again(transfer, read_lost);
        return false;
    }
    explain_failure(transfer, code, &err);
    fail(transfer, &err);
    return true;
}

static bool attach(struct transfer *transfer, struct err *err)
{
    const json_t *credential = json_object_get(transfer->use, "credential");

    if (!credential)
        return true;
    if (transfer->protocol->attach)
        return transfer->protocol->attach(transfer->request, credential, &transfer->mask, err);
    return attach_token(transfer->request, credential, "Bearer", &transfer->mask, err);
}

static bool start(struct transfer *transfer, struct err *err)
{
    outgoing_set_own_headers(transfer->request, transfer->protocol);
    if (!attach(transfer, err))
        return false;
    mask_known_apply(&transfer->mask, json_get_string(transfer->use, "grant"));
    range_widen(&transfer->range, transfer->request, transfer->protocol, &transfer->mask);
    if (transfer->mask.failed)
        return err_no_memory(err);
    return launch(transfer, false, err);
}

void transfer_start(struct transfer *transfer)
{
    struct err err;

    transfer->job.on_done = on_done;
    transfer->filter.mask = &transfer->mask;
    transfer->started_at = loop_now();
    if (!start(transfer, &err))
        transfer_abort(transfer, &err);
}

void transfer_abort(struct transfer *transfer, const struct err *reason)
{
    fail(transfer, reason);
    transfer->aborted = true;
    stop_watching(transfer);
    pool_give_back(&transfer->job);
}

void transfer_hang_up(struct transfer *transfer)
{
    struct err reason;

    if (transfer->reply.coding == CODING_WEBSOCKET)
        report(transfer);
    err_set(&reason, ERR_UNAVAILABLE, "", HUNG_UP);
    transfer_abort(transfer, &reason);
}

void transfer_drop(struct transfer *transfer)
{
    stop_watching(transfer);
    pool_give_back(&transfer->job);
    outgoing_drop(&transfer->outgoing);
    headers_drop(&transfer->reply.headers);
    filter_drop(&transfer->filter);
    mask_drop(&transfer->mask);
    push_report_drop(&transfer->push);
    buf_drop(&transfer->edited);
    edited_total -= transfer->edited_share;
    json_decref(transfer->use);
    json_decref(transfer->verify);
}

bool transfer_has_room(struct transfer *transfer)
{
    struct buf *body = &transfer->request->body;

    /* Once the upstream has answered or failed, the rest is only drained. */
    if (body->len >= WINDOW && (transfer->sent == body->len || !transfer->job.easy)) {
        buf_truncate(body, 0);
        transfer->sent = 0;
    }
    return body->len < WINDOW;
}

void transfer_body_grew(struct transfer *transfer)
{
    resume(transfer, CURLPAUSE_SEND);
}

static bool wants_edit(const struct transfer *transfer)
{
    return transfer->request->edit_reply && transfer->reply.status / 100 == 2;
}

/* Gathers the whole body, then puts the rewritten one in its place. */
static bool edit(struct transfer *transfer, struct err *err)
{
    struct follow_source follower = follower_of(transfer);
    struct reader ready;

    do {
        resume(transfer, CURLPAUSE_RECV);
        if (!filter_read(&transfer->filter, &ready, err))
            return false;
        if (transfer->edited.len + ready.left > EDITED_REPLY_MAX)
            return err_set(err, ERR_UPSTREAM, "ask for fewer objects at a time",
                           "the reply is over %d bytes, too large to check", EDITED_REPLY_MAX);
        if (edited_total + ready.left > EDITED_REPLIES_MAX)
            return err_set(err, ERR_LIMIT, "read the earlier replies, then try again",
                           "this task's unread LFS replies hold more than %d bytes",
                           EDITED_REPLIES_MAX);
        edited_total += ready.left;
        transfer->edited_share += ready.left;
        buf_add(&transfer->edited, ready.at, ready.left);
        filter_consume(&transfer->filter, ready.left);
    } while (ready.left);
    if (!transfer->filter.complete)
        return true;
    if (!buf_check(&transfer->edited, err) ||
        !transfer->protocol->edit(transfer->request, &transfer->edited, &follower, err))
        return false;
    /* Masked once more: parsing has undone any escapes that hid the credential. */
    filter_drop(&transfer->filter);
    transfer->filter.mask = &transfer->mask;
    filter_feed(&transfer->filter, reader_of(transfer->edited.data, transfer->edited.len));
    filter_end(&transfer->filter);
    buf_drop(&transfer->edited);
    transfer->reply.length = LENGTH_UNKNOWN;
    transfer->request->edit_reply = false;
    return true;
}

enum flow transfer_read(struct transfer *transfer, struct reader *ready)
{
    struct err err;

    *ready = reader_of(NULL, 0);
    if (transfer->head_taken && !transfer->aborted && wants_edit(transfer) && !edit(transfer, &err))
        transfer_abort(transfer, &err);
    if (!transfer->head_taken || wants_edit(transfer))
        return transfer->failed ? FLOW_BROKEN : FLOW_NO_HEAD;
    if (transfer->request->upgrade && upload_has_ended(transfer))
        resume(transfer, CURLPAUSE_SEND);
    for (bool again = true; again && !transfer->aborted;) {
        if (!filter_read(&transfer->filter, ready, &err))
            transfer_abort(transfer, &err);
        again = ready->left == 0 && (transfer->paused & CURLPAUSE_RECV) && transfer->job.easy;
        if (again)
            resume(transfer, CURLPAUSE_RECV);
    }
    if (transfer->aborted)
        *ready = reader_of(NULL, 0);
    if (transfer->failed)
        return ready->left ? FLOW_OPEN : FLOW_BROKEN;
    if (!transfer->filter.complete)
        return FLOW_OPEN;
    report(transfer);
    return FLOW_COMPLETE;
}

void transfer_consume(struct transfer *transfer, size_t len)
{
    filter_consume(&transfer->filter, len);
}
