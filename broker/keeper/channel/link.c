#include "broker/keeper/channel/link.h"

#include "broker/keeper/channel/mask_list.h"
#include "broker/keeper/channel/result.h"
#include "broker/keeper/model/task_row.h"
#include "broker/keeper/system/logger.h"
#include "broker/keeper/system/process.h"
#include "broker/wire/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_STEP = 64 << 10, /* a turn, so that a busy task cannot starve the others */
    LAST_READS = 16,
    IDLE_BUFFER_MAX = 2 * READ_STEP,
    BACKLOG_MAX = 32 << 20,
    EXIT_GRACE_MS = 500,
    RESTART_STEP_MS = 100,
    RESTART_MAX_MS = 2000,
    FAILURES_BEFORE_SHEDDING = 3,
    SHED_MAX = 256,
    ENV_MAX = 16,
};

static void read_link(struct watch *watch);
static bool link_await(struct task *task, struct err *err);

static bool watch_link(struct link *link)
{
    struct err err;

    return link->pause.fire ||
           watch_start(&link->watch, link->fd, link->blocked ? EPOLLIN | EPOLLOUT : EPOLLIN,
                       read_link, &err);
}

static void pause_over(struct timer *timer)
{
    struct link *link = OWNER(timer, link, pause);

    if (!watch_link(link))
        link_close(link, "the gateway's channel cannot be watched");
}

void link_pause(struct link *link, int64_t ms)
{
    watch_stop(&link->watch);
    timer_after(&link->pause, ms, pause_over);
}

static void flush(struct timer *timer)
{
    struct link *link = OWNER(timer, link, flush);
    ssize_t sent = send(link->fd, buf_text(&link->out), link->out.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    bool was_blocked = link->blocked;

    /* If the gateway has gone, reading finds out, after what it still had to say. */
    if (sent < 0 && errno != EAGAIN)
        sent = (ssize_t)link->out.len;
    if (sent > 0) {
        /* Answers carry credentials. */
        explicit_bzero(link->out.data, (size_t)sent);
        buf_consume(&link->out, (size_t)sent);
    }
    link->blocked = link->out.len > 0;
    if (link->out.len > BACKLOG_MAX || (link->blocked != was_blocked && !watch_link(link)))
        link_close(link, "the gateway does not read its answers");
}

void link_send(struct link *link, json_t *message)
{
    json_auto_t *owned = message;

    if (!link->task)
        return;
    channel_put(&link->out, owned);
    timer_soon(&link->flush, flush);
}

void link_cut(struct link *link, const char *what, const char *id)
{
    if (link)
        link_send(link, json_pack("{s:s, s:s}", "op", "cut", what, id));
}

/* As recv, but 0 also for a broken channel. */
static ssize_t receive(struct link *link)
{
    /* Read onto the stack, so that an idle link holds no large buffer. */
    char bytes[READ_STEP];
    ssize_t got = recv(link->fd, bytes, sizeof bytes, MSG_DONTWAIT);

    if (got < 0)
        return errno == EAGAIN || errno == EINTR ? -1 : 0;
    buf_add(&link->in, bytes, (size_t)got);
    return got;
}

/* A client may have been given a URL just before a stop, and request it from the next broker. */
static void keep_followed(struct task *task, json_t *urls)
{
    if (!task->keeper->stopping || (!task->followed && json_array_size(urls) == 0))
        return;
    json_decref(task->followed);
    task->followed = json_incref(urls);
    task_save(task);
}

static bool handle_input(struct link *link, struct err *err)
{
    struct reader in = reader_of(link->in.data, link->in.len);
    bool ok = true;

    while (ok) {
        json_auto_t *message = NULL;
        size_t before = in.left;

        ok = channel_take(&in, &message, err);
        if (!message)
            break;
        link->spoke = true;
        const char *op = json_get_string(message, "op");
        if (text_equal(op, "result"))
            ok = use_result(link, message, err);
        else if (text_equal(op, "progress"))
            ok = use_progress(link, message, err);
        else if (link->task->ended)
            continue;
        else if (text_equal(op, "followed"))
            keep_followed(link->task, json_object_get(message, "urls"));
        else
            ok = ask_receive(link, message, before - in.left, err);
    }
    buf_consume(&link->in, ok ? link->in.len - in.left : link->in.len);
    if (link->in.len == 0 && link->in.capacity > IDLE_BUFFER_MAX)
        buf_drop(&link->in);
    return ok;
}

static void read_link(struct watch *watch)
{
    struct link *link = OWNER(watch, link, watch);
    ssize_t got = receive(link);
    struct err err;

    if (link->blocked)
        timer_soon(&link->flush, flush);
    if (got == 0) {
        link_close(link, "the gateway exited");
    } else if (got > 0 && !handle_input(link, &err)) {
        err_prefix(&err, "the gateway of %s", link->task->id);
        log_error("gateway.fault", &err);
        link_close(link, "the gateway broke the protocol");
    }
}

static void free_link(struct timer *timer)
{
    struct link *link = OWNER(timer, link, flush);

    buf_drop(&link->in);
    buf_drop(&link->out);
    free(link);
}

static void relisten(struct timer *timer)
{
    struct task *task = OWNER(timer, task, relisten);
    struct err err;

    if (!link_await(task, &err))
        task_end(task, err.message, NULL);
}

/* Without a gateway that works, a client is better told at once than left waiting. */
static void shed_connections(const struct task *task)
{
    for (int i = 0; i < SHED_MAX; i++) {
        AUTO_CLOSE int fd = accept4(task->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            return;
    }
}

static void restart_later(struct task *task, bool worked)
{
    task->gateway_failures = worked ? 0 : task->gateway_failures + 1;
    if (task->gateway_failures >= FAILURES_BEFORE_SHEDDING)
        shed_connections(task);
    timer_after(&task->relisten,
                MIN((int64_t)task->gateway_failures * RESTART_STEP_MS, RESTART_MAX_MS), relisten);
}

void link_close(struct link *link, const char *reason)
{
    struct err err;

    if (!link || !link->task)
        return;
    struct task *task = link->task;
    journal_settle();
    /* A command can exit, and end its task, while its last results are still in the channel. */
    for (int i = 0; task->ended && i < LAST_READS && receive(link) > 0; i++)
        if (!handle_input(link, &err))
            break;
    link->task = NULL;
    task->link = NULL;
    while (list_linked(&link->asks))
        ask_free(OWNER(link->asks.next, ask, node));
    uses_close(link, reason);
    watch_stop(&link->watch);
    fd_drop(&link->fd);
    child_release(link->child, EXIT_GRACE_MS);
    list_remove(&link->node);
    timer_stop(&link->pause);
    timer_soon(&link->flush, free_link);
    if (!task->ended)
        restart_later(task, link->spoke);
}

static void add_routes(json_t *routes, const struct grant *grant)
{
    json_auto_t *own = scope_routes(grant->scope);
    const struct secret *secret = grant_secret(grant);
    const char *header = secret_credential(secret).header;

    for (size_t i = 0; i < json_array_size(own); i++)
        json_array_append_new(
            routes, json_join(json_copy(json_array_get(own, i)),
                              json_pack("{s:s, s:s*}", "grant", grant->id, "header", header)));
}

/* A subtask is also judged by the grants that it lacks, so its gateway must read requests as those
 * do: otherwise leaving a grant out would get round that grant's deny rules. */
static json_t *routes_of(struct task *task)
{
    const struct task *root = task_root(task);
    json_t *routes = json_array();

    for (size_t i = 0; i < task->grant_count; i++)
        add_routes(routes, task->grants[i]);
    for (size_t i = 0; task != root && i < root->grant_count; i++)
        add_routes(routes, root->grants[i]);
    return routes;
}

void links_send_routes(const struct keeper *keeper, const struct task *task)
{
    LIST_EACH (link, &keeper->links, link, node)
        if (!task || task_within(link->task, task))
            link_send(link, json_pack("{s:s, s:o, s:o}", "op", "routes", "routes",
                                      routes_of(link->task), "mask", mask_list(link->task)));
}

/* Without its name the socket gets no new connection, and the shim holds those for the next broker.
 * The listener stays open, since closing it would reset the connections in its queue. */
static void hide_socket(const struct task *task)
{
    AUTO_FREE char *path = text_format("%s/broker.sock", task->dir);

    (void)unlink(path);
}

static void send_drain(struct link *link)
{
    link_send(link, json_pack("{s:s}", "op", "drain"));
}

void links_drain(const struct keeper *keeper)
{
    LIST_EACH (task, &keeper->tasks, task, node)
        hide_socket(task);
    LIST_EACH (link, &keeper->links, link, node)
        send_drain(link);
}

static json_t *hello(struct task *task)
{
    json_t *uids = json_pack("[i, I]", 0, (json_int_t)task->facts.creator.uid);

    for (size_t i = 0; i < task->facts.uid_count; i++)
        json_array_append_new(uids, json_integer(task->facts.uids[i]));
    return json_pack("{s:s, s:s, s:o, s:{s:s, s:s}, s:O, s:o, s:O*, s:o}", "op", "hello", "task",
                     task->id, "uids", uids, "ca", "cert", task->facts.ca.cert, "key",
                     task->facts.ca.key, "upstream", task->keeper->upstream_settings, "routes",
                     routes_of(task), "followed", task->followed, "mask", mask_list(task));
}

/* The broker's environment may hold its owner's keys, and none of them is a gateway's business. */
static void choose_environment(char *env[ENV_MAX])
{
    static const char *const kept[] = {"LD_LIBRARY_PATH=", "RES_OPTIONS=",  "ASAN_OPTIONS=",
                                       "UBSAN_OPTIONS=",   "LSAN_OPTIONS=", "GCOV_"};
    size_t count = 0;

    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0; i < COUNT(kept); i++)
            if (text_starts(*entry, kept[i]) && count < ENV_MAX - 1)
                env[count++] = *entry;
    env[count] = NULL;
}

static bool link_open(struct task *task, struct err *err)
{
    AUTO_FREE struct link *link = NEW(link);
    char *argv[] = {task->keeper->gateway_program, task->id, NULL}, *env[ENV_MAX];
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return err_errno(err, "cannot create a channel");
    AUTO_CLOSE int ours = pair[0];
    AUTO_CLOSE int theirs = pair[1];
    const int fds[] = {-1, -1,
                       logger_inlet(), [CHANNEL_FD] = theirs, [LISTENER_FD] = task->listener};

    choose_environment(env);
    if (!child_start(argv, env, fds, COUNT(fds), &link->child, err))
        return false;
    if (!watch_start(&link->watch, ours, EPOLLIN, read_link, err)) {
        child_release(link->child, 0);
        return false;
    }
    link->fd = MOVE_FD(ours);
    link->task = task;
    list_append(&task->keeper->links, &link->node);
    task->link = MOVE(link);
    task->keeper->counters[COUNT_GATEWAY_STARTS]++;
    link_send(task->link, hello(task));
    if (task->keeper->stopping) {
        send_drain(task->link);
    } else if (task->followed) {
        json_decref(MOVE(task->followed)); /* from here on, only the gateway knows what is open */
        task_save(task);
    }
    return true;
}

static void connected(struct watch *watch)
{
    struct task *task = OWNER(watch, task, connection);
    struct err err;

    watch_stop(watch);
    if (link_open(task, &err))
        return;
    log_error("gateway.start", &err);
    restart_later(task, false);
}

/* Starts a gateway at the task's next connection. */
static bool link_await(struct task *task, struct err *err)
{
    return watch_start(&task->connection, task->listener, EPOLLIN, connected, err);
}

static void close_for_ending(struct task *task)
{
    link_close(task->link, "the task ended");
}

static void cut_grant(const struct grant *grant)
{
    link_cut(grant->task->link, "grant", grant->id);
}

const struct gateway_hooks link_hooks = {
    .task_opened = link_await,
    .task_ending = close_for_ending,
    .routes_changed = links_send_routes,
    .grant_stopped = cut_grant,
    .credential_changed = mask_list_update,
};
