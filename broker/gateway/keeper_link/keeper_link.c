#include "broker/gateway/keeper_link/keeper_link.h"

#include "base/log.h"
#include "broker/gateway/net/gateway_loop.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/socket.h>

enum { READ_STEP_MIN = 1 << 10, READ_STEP_MAX = 32 << 10, FINISH_WAIT_MS = 1000 };

struct ask {
    TAILQ_ENTRY(ask) entry;
    int64_t id;
    answer_handler *handler; /* NULL once cancelled */
    void *arg;
};

static struct {
    int fd;
    bool up, blocked, holds_result;
    struct buf in, out;
    TAILQ_HEAD(, ask) asks; /* oldest first, which is how most are answered */
    size_t ask_count, read_step;
    int64_t last_id;
    push_handler *on_push;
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
    char *room = buf_reserve(&channel.in, step);
    ssize_t got = room ? recv(channel.fd, room, step, MSG_DONTWAIT) : 0;

    channel.read_step = got == (ssize_t)step ? MIN(2 * step, READ_STEP_MAX) : 0;
    if (got > 0)
        buf_grew(&channel.in, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        channel.up = false;
}

/* Answers carry credentials, and buf_consume leaves old bytes behind the end. */
static void discard_input(size_t len)
{
    size_t before = channel.in.len;

    buf_consume(&channel.in, len);
    if (len)
        explicit_bzero(channel.in.data + channel.in.len, before - channel.in.len);
}

bool link_open(int fd, json_t **hello, struct err *err)
{
    channel.fd = fd;
    channel.up = true;
    TAILQ_INIT(&channel.asks);
    while (channel.up) {
        struct reader in = reader_of(channel.in.data, channel.in.len);

        if (!channel_take(&in, hello, err))
            return false;
        discard_input(channel.in.len - in.left);
        if (*hello)
            return true;
        (void)poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
        receive();
    }
    return err_set(err, ERR_USAGE, "run `chit serve`, which starts a gateway for each task",
                   "no keeper speaks on descriptor %d", fd);
}

static struct ask *take_ask(int64_t id)
{
    struct ask *ask;

    TAILQ_FOREACH(ask, &channel.asks, entry)
    {
        if (ask->id == id) {
            TAILQ_REMOVE(&channel.asks, ask, entry);
            channel.ask_count--;
            return ask;
        }
    }
    return NULL;
}

static void deliver(const json_t *message)
{
    AUTO_FREE struct ask *ask = take_ask(json_get_integer(message, "id"));
    const json_t *problem = json_object_get(message, "error");
    struct answer answer;

    if (!ask)
        return;
    answer.fields = problem ? NULL : message;
    answer.retry_after = json_get_integer(message, "retry_after");
    if (problem)
        err_from_problem(&answer.refusal, problem);
    if (ask->handler)
        ask->handler(ask->arg, &answer);
    else if (json_get_integer(answer.fields, "use"))
        link_send_result(
            &(struct result){.use = json_get_integer(message, "use"), .error = HUNG_UP});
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
            deliver(message);
        else
            channel.on_push(message);
    }
    discard_input(channel.in.len - in.left);
}

static void on_ready(void *arg, int fd, uint32_t events)
{
    (void)arg;
    (void)fd;
    if (events & ~(uint32_t)EPOLLOUT) {
        receive();
        dispatch();
    }
}

bool link_start(push_handler *handler, struct err *err)
{
    channel.on_push = handler;
    if (!loop_watch(channel.fd, EPOLLIN, on_ready, NULL))
        return err_errno(err, "cannot watch the channel");
    dispatch(); /* what came in one piece with the hello */
    return true;
}

void link_close(void)
{
    for (struct ask *ask = TAILQ_FIRST(&channel.asks), *next; ask; ask = next) {
        next = TAILQ_NEXT(ask, entry);
        free(ask);
    }
    TAILQ_INIT(&channel.asks);
    channel.ask_count = 0;
    buf_drop(&channel.in);
    buf_drop(&channel.out);
}

bool link_is_up(void)
{
    return channel.up;
}

/* Queues a message whole or not at all. */
static bool put(const json_t *message, struct err *err)
{
    size_t start = channel.out.len;

    channel_put(&channel.out, message);
    if (!channel.out.failed && channel.out.len - start <= CHANNEL_FRAME_MAX)
        return true;
    bool no_memory = channel.out.failed;
    channel.out.failed = false;
    buf_truncate(&channel.out, start);
    if (no_memory)
        return err_no_memory(err);
    return err_set(err, ERR_TOO_LARGE, "split the request",
                   "the request takes more than %d bytes to describe", CHANNEL_FRAME_MAX);
}

/* A lost result or cancel would leave the keeper waiting; a gateway that exits does not. */
static void tell(json_t *message)
{
    json_auto_t *owned = message;
    struct err err;

    if (!put(owned, &err))
        fail(&err);
}

bool link_ask(json_t *message, answer_handler *handler, void *arg, struct ask **out,
              struct err *err)
{
    json_auto_t *owned = message;

    if (channel.ask_count >= OPEN_ASKS_MAX)
        return err_set(err, ERR_LIMIT, "wait for earlier requests, then try again",
                       "%d requests of this task are waiting for the broker", OPEN_ASKS_MAX);
    AUTO_FREE struct ask *ask = malloc(sizeof *ask);
    if (!ask || json_object_set_new_nocheck(owned, "id", json_integer(++channel.last_id)) != 0)
        return err_no_memory(err);
    if (!put(owned, err))
        return false;
    *ask = (struct ask){.id = channel.last_id, .handler = handler, .arg = arg};
    TAILQ_INSERT_TAIL(&channel.asks, ask, entry);
    channel.ask_count++;
    *out = MOVE(ask);
    return true;
}

void link_cancel(struct ask **slot)
{
    struct ask *ask = MOVE(*slot);

    if (!ask)
        return;
    ask->handler = NULL;
    tell(json_pack("{s:s, s:I}", "op", "cancel", "id", (json_int_t)ask->id));
}

void link_send_result(const struct result *result)
{
    tell(json_pack("{s:s, s:I, s:i, s:i, s:I, s:I, s:I, s:o*, s:o*}", "op", "result", "use",
                   (json_int_t)result->use, "status", (int)result->status, "sends", result->sends,
                   "bytes_up", (json_int_t)result->bytes_up, "bytes_down",
                   (json_int_t)result->bytes_down, "duration_ms", (json_int_t)result->duration,
                   "error", json_text(result->error), "push", result->push));
    channel.holds_result = true;
}

void link_send_progress(const struct result *so_far)
{
    tell(json_pack("{s:s, s:I, s:i, s:I, s:I}", "op", "progress", "use", (json_int_t)so_far->use,
                   "status", (int)so_far->status, "bytes_up", (json_int_t)so_far->bytes_up,
                   "bytes_down", (json_int_t)so_far->bytes_down));
}

void link_send_followed(json_t *urls)
{
    tell(json_pack("{s:s, s:o}", "op", "followed", "urls", urls));
}

void link_flush_results(void)
{
    if (channel.holds_result)
        link_flush();
}

void link_flush(void)
{
    if (channel.out.len == 0)
        return;
    ssize_t sent = send(channel.fd, channel.out.data, channel.out.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0)
        buf_consume(&channel.out, (size_t)sent);
    else if (errno != EAGAIN && errno != EINTR)
        channel.up = false;

    bool blocked = channel.out.len > 0;
    if (blocked != channel.blocked &&
        !loop_watch(channel.fd, blocked ? EPOLLIN | EPOLLOUT : EPOLLIN, on_ready, NULL))
        channel.up = false;
    channel.blocked = blocked;
    channel.holds_result &= blocked;
}

void link_finish(void)
{
    while (channel.up && channel.out.len &&
           poll(&(struct pollfd){channel.fd, POLLOUT, 0}, 1, FINISH_WAIT_MS) > 0)
        link_flush();
}
