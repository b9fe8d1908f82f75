#include "broker/gateway/keeper_link/keeper_link.h"

#include "base/list.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "broker/gateway/keeper_link/keeper_json.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum { READ_STEP_MIN = 1 << 10, READ_STEP_MAX = 32 << 10, CLOSE_WAIT_MS = 1000 };

struct open_ask {
    struct list node;
    int64_t id;
    enum question_type type;
    decision_fn *handler; /* NULL once cancelled */
    void *arg;
    struct open_ask **slot;
};

static struct {
    int fd;
    struct watch watch;
    bool up, holds_result;
    struct buf in, out;
    struct list asks; /* oldest first, which is how most are answered */
    size_t ask_count, read_step;
    int64_t last_id;
    const struct keeper_hooks *hooks;
    json_t *hello;
    struct arena hello_arena;
} channel;

static void fail(const struct err *err)
{
    log_error("gateway.channel", err);
    channel.up = false;
}

/* A commit's answers are taken a few at a time, or all requests would move in one convoy, and the
 * keeper and the gateway would take turns to idle. The step doubles, so a `cut` is never far off.
 */
static void receive(void)
{
    size_t step = MAX(channel.read_step, READ_STEP_MIN);
    ssize_t got = recv(channel.fd, buf_reserve(&channel.in, step), step, MSG_DONTWAIT);

    channel.read_step = got == (ssize_t)step ? MIN(2 * step, READ_STEP_MAX) : 0;
    if (got > 0)
        buf_grew(&channel.in, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        channel.up = false;
}

/* Answers carry credentials, and buf_consume leaves old bytes behind the end. */
static void discard_input(size_t len)
{
    buf_consume(&channel.in, len);
    if (len)
        explicit_bzero(channel.in.data + channel.in.len, len);
}

bool keeper_link_open(int fd, struct keeper_hello *hello, struct err *err)
{
    channel.fd = fd;
    channel.up = true;
    while (!channel.hello) {
        (void)poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
        receive();
        if (!channel.up)
            return err_set(err, ERR_USAGE, "run `chit serve`, which starts a gateway for each task",
                           "no keeper speaks on descriptor %d", fd);
        struct reader in = reader_of(channel.in.data, channel.in.len);
        if (!channel_take(&in, &channel.hello, err))
            return false;
        discard_input(channel.in.len - in.left);
    }
    hello_from_json(channel.hello, &channel.hello_arena, hello);
    return tables_from_json(channel.hello, err);
}

static struct open_ask *take_ask(int64_t id)
{
    LIST_EACH (ask, &channel.asks, open_ask, node) {
        if (ask->id == id) {
            list_remove(&ask->node);
            channel.ask_count--;
            return ask;
        }
    }
    return NULL;
}

void permit_drop(struct permit *permit)
{
    json_decref(permit->credential);
    arena_drop(&permit->arena);
    *permit = (struct permit){0};
}

static void deliver_answer(const json_t *message)
{
    AUTO_FREE struct open_ask *ask = take_ask(json_get_integer(message, "id"));
    struct keeper_decision decision = {0};

    if (!ask)
        return;
    decision_from_json(message, ask->type, &decision);
    if (ask->handler) {
        *ask->slot = NULL;
        ask->handler(ask->arg, &decision);
    } else if (decision.permit.use) {
        keeper_send_result(&(struct use_result){.use = decision.permit.use, .error = HUNG_UP});
    }
    permit_drop(&decision.permit);
    buf_drop(&decision.body);
}

static void deliver_news(const json_t *message)
{
    const char *op = json_get_string(message, "op");
    struct err err;

    /* A gateway that cannot tell what to mask must pass no more replies. */
    if (!tables_from_json(message, &err)) {
        log_error("gateway.channel", &err);
        _exit(1);
    }
    if (json_object_get(message, "mask"))
        channel.hooks->masks_changed();
    if (text_equal(op, "cut"))
        channel.hooks->revoked(json_get_string(message, "lease"),
                               json_get_string(message, "grant"));
    else if (text_equal(op, "drain"))
        channel.hooks->drain();
}

static void dispatch(void)
{
    struct reader in = reader_of(channel.in.data, channel.in.len);

    for (;;) {
        json_auto_t *message = NULL;
        struct err err;

        if (!channel_take(&in, &message, &err))
            fail(&err);
        if (!message)
            break;
        if (json_object_get(message, "id"))
            deliver_answer(message);
        else
            deliver_news(message);
    }
    discard_input(channel.in.len - in.left);
}

static void on_ready(struct watch *watch)
{
    if (watch->happened & ~(uint32_t)EPOLLOUT) {
        receive();
        dispatch();
    }
}

bool keeper_link_start(const struct keeper_hooks *hooks, struct err *err)
{
    channel.hooks = hooks;
    if (!watch_start(&channel.watch, channel.fd, EPOLLIN, on_ready, err))
        return false;
    dispatch(); /* what came in one piece with the hello */
    return true;
}

bool keeper_link_is_up(void)
{
    return channel.up;
}

void keeper_link_stop(void)
{
    watch_stop(&channel.watch);
}

void keeper_link_close(void)
{
    while (channel.up && channel.out.len &&
           poll(&(struct pollfd){channel.fd, POLLOUT, 0}, 1, CLOSE_WAIT_MS) > 0)
        keeper_flush();
    LIST_EACH (ask, &channel.asks, open_ask, node)
        free(take_ask(ask->id));
    buf_drop(&channel.in);
    buf_drop(&channel.out);
    json_decref(MOVE(channel.hello));
    arena_drop(&channel.hello_arena);
}

/* Queues a message whole or not at all. */
static bool put(const json_t *message, struct err *err)
{
    size_t start = channel.out.len;

    channel_put(&channel.out, message);
    if (channel.out.len - start <= CHANNEL_FRAME_MAX)
        return true;
    buf_truncate(&channel.out, start);
    return err_set(err, ERR_TOO_LARGE, "split the request",
                   "the request takes more than %d bytes to describe", CHANNEL_FRAME_MAX);
}

/* Takes the message. A lost result or cancel would leave the keeper waiting; a gateway that exits
 * does not. */
static void tell(json_t *message)
{
    struct err err;

    if (!put(message, &err))
        fail(&err);
    json_decref(message);
}

bool keeper_ask(const struct keeper_question *question, decision_fn *handler, void *arg,
                struct open_ask **slot, struct err *err)
{
    json_auto_t *message = NULL;

    if (!question_to_json(question, &message, err))
        return false;
    if (channel.ask_count >= OPEN_ASKS_MAX)
        return err_set(err, ERR_LIMIT, "wait for earlier requests, then try again",
                       "%d requests of this task are waiting for the broker", OPEN_ASKS_MAX);
    json_object_set_new_nocheck(message, "id", json_integer(++channel.last_id));
    if (!put(message, err))
        return false;
    struct open_ask *ask = NEW(open_ask);
    *ask = (struct open_ask){{0}, channel.last_id, question->type, handler, arg, slot};
    list_append(&channel.asks, &ask->node);
    channel.ask_count++;
    if (slot)
        *slot = ask;
    return true;
}

void keeper_cancel(struct open_ask **slot)
{
    struct open_ask *ask = MOVE(*slot);

    if (!ask)
        return;
    ask->handler = NULL;
    tell(json_pack("{s:s, s:I}", "op", "cancel", "id", (json_int_t)ask->id));
}

void keeper_send_result(const struct use_result *result)
{
    tell(result_to_json(result));
    channel.holds_result = true;
}

void keeper_send_progress(const struct use_result *so_far)
{
    tell(json_pack("{s:s, s:I, s:i, s:I, s:I}", "op", "progress", "use", (json_int_t)so_far->use,
                   "status", (int)so_far->status, "bytes_up", (json_int_t)so_far->bytes_up,
                   "bytes_down", (json_int_t)so_far->bytes_down));
}

void keeper_send_followed(void)
{
    tell(json_pack("{s:s, s:o}", "op", "followed", "urls", followed_to_json()));
}

void keeper_flush_results(void)
{
    if (channel.holds_result)
        keeper_flush();
}

void keeper_flush(void)
{
    struct err err;

    if (channel.out.len == 0)
        return;
    ssize_t sent = send(channel.fd, channel.out.data, channel.out.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        buf_consume(&channel.out, (size_t)sent);
    else if (errno != EAGAIN && errno != EINTR)
        channel.up = false;

    bool blocked = channel.out.len > 0;
    channel.holds_result &= blocked;
    if (channel.watch.ready && !watch_start(&channel.watch, channel.fd,
                                            EPOLLIN | (blocked ? EPOLLOUT : 0), on_ready, &err))
        fail(&err);
}
