/* Starting, running and stopping the broker. */
#include "broker/keeper/server.h"

#include "base/file.h"
#include "broker/keeper/approval.h"
#include "broker/keeper/job.h"
#include "broker/upstream/upstream.h"
#include "store/keys.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { DRAIN_MS = 10 * SECOND_MS, APPROVAL_TIMEOUT_MS = 5 * MINUTE_MS };

const struct settings *keeper_settings(const struct keeper *keeper)
{
    return &keeper->settings;
}

struct store *keeper_store(const struct keeper *keeper)
{
    return keeper->store;
}

/* systemd's readiness protocol: one datagram to the socket that it names. */
static void tell_supervisor(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    memcpy(address.sun_path, path, strlen(path));
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    (void)sendto(fd, state, strlen(state), MSG_DONTWAIT, (struct sockaddr *)&address,
                 (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

static json_t *broker_record(const char *event, const struct actor *by)
{
    AUTO_FREE char *own = by ? NULL : user_name(geteuid());

    return json_pack("{s:s, s:I, s:s}", "event", event, "uid",
                     (json_int_t)(by ? by->uid : geteuid()), "user", by ? by->user : own);
}

void keeper_stop(struct keeper *keeper, const struct actor *by)
{
    if (keeper->stopping)
        return;
    keeper->stopping = true;
    keeper->stop_by = clock_boot() + DRAIN_MS;
    keeper->stop_record = broker_record("broker.stop", by);
    log_event(LOG_LEVEL_INFO, "broker.stopping", NULL);
    tell_supervisor("STOPPING=1");
    server_stop_listening();
    LIST_EACH (task, &keeper->tasks, task, node)
        approvals_cancel(task, NULL, ERR_UNAVAILABLE, "the broker is stopping");
    links_drain(keeper);
}

static void signalled(struct watch *watch)
{
    struct keeper *keeper = OWNER(watch, keeper, signals);
    struct signalfd_siginfo info;

    if (read(watch->fd, &info, sizeof info) != sizeof info)
        return;
    /* A second signal means now. */
    if (keeper->stopping)
        keeper->stop_by = 0;
    keeper_stop(keeper, NULL);
}

/* Before any thread starts, so that all of them have the signals blocked. */
static bool watch_signals(struct keeper *keeper, struct err *err)
{
    sigset_t set;

    (void)sigemptyset(&set);
    (void)sigaddset(&set, SIGTERM);
    (void)sigaddset(&set, SIGINT);
    (void)sigaddset(&set, SIGHUP);
    (void)sigprocmask(SIG_BLOCK, &set, NULL);
    (void)signal(SIGCHLD, SIG_DFL);
    (void)signal(SIGXFSZ, SIG_IGN); /* a write over the limit fails, as on a full disk */
    int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd >= 0 ? watch_start(&keeper->signals, fd, EPOLLIN, signalled, err)
                   : err_errno(err, "cannot watch signals");
}

static void raise_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

static bool read_boot_id(struct keeper *keeper, struct err *err)
{
    AUTO(buf) id = {0};

    if (!file_read("/proc/sys/kernel/random/boot_id", BOOT_ID_SIZE - 1, &id, err))
        return err_hint(err, "mount /proc: the broker must be able to tell a reboot");
    (void)snprintf(keeper->boot_id, sizeof keeper->boot_id, "%s", buf_text(&id));
    return true;
}

static bool configure(struct keeper *keeper, json_t *config, struct err *err)
{
    if (!settings_load(&keeper->settings, err) || !settings_check(config, err))
        return false;
    json_decref(keeper->settings.config);
    keeper->settings.config = json_incref(config);
    keeper->approval_timeout = APPROVAL_TIMEOUT_MS;
    upstream_wipe_freed_memory();
    return request_duration(config, "approval_timeout", &keeper->approval_timeout, err) &&
           settings_upstream(&keeper->settings, &keeper->upstream_settings, err) &&
           upstream_open(keeper->upstream_settings, &keeper->upstream, err) &&
           settings_find_program("chit-gateway", &keeper->gateway_program, err) &&
           read_boot_id(keeper, err);
}

/* Forgets what unsealed the vault, since the data key is all that the keeper needs. */
static bool unseal(struct keeper *keeper, json_t *start, struct err *err)
{
    const json_t *given = json_object_get(start, "unseal");
    const char *kind = json_get_string(given, "kind");
    AUTO(buf) bytes = {0};
    struct unseal key;

    if (!kind || !slot_kind_parse(kind, &key.kind) ||
        !buf_add_unbase64(&bytes, reader_of_text(json_get_string(given, "bytes")), BASE64_PADDED))
        return err_set(err, ERR_USAGE, "run `chit serve`", "nothing was given to unseal the vault");
    json_object_del(start, "unseal");
    key.bytes = reader_of(bytes.data, bytes.len);
    return store_open(keeper->settings.database, &key, &keeper->store, err);
}

static bool keeper_open(struct keeper *keeper, json_t *start, struct err *err)
{
    keeper->started_at = clock_wall();
    raise_file_limit();
    if (!loop_open(err) || !watch_signals(keeper, err) || !jobs_open(err) ||
        !configure(keeper, json_object_get(start, "config"), err) || !unseal(keeper, start, err) ||
        !journal_open(keeper, err) || !catalog_load(keeper, err) || !runtime_open(keeper, err))
        return false;
    journal_keep(keeper, json_join(broker_record("broker.start", NULL),
                                   json_pack("{s:s}", "version", CHIT_VERSION)));
    if (!tasks_recover(keeper, err))
        return false;
    /* It starts even if this fails, so that access can be ended on a full disk. */
    journal_commit(keeper);
    return server_open(keeper, err);
}

static bool is_busy(const struct keeper *keeper)
{
    return list_linked(&keeper->links) || jobs_running() || server_is_busy();
}

static bool keeper_close(struct keeper *keeper, struct err *err)
{
    AUTO(buf) checkpoint = {0};

    while (list_linked(&keeper->links))
        link_close(OWNER(keeper->links.next, link, node), "the broker stopped");
    LIST_EACH (task, &keeper->tasks, task, node) {
        refusals_summarise(task);
        if (task->save_counters.fire)
            task_save_counters(task);
    }
    journal_keep(keeper, MOVE(keeper->stop_record));
    keeper->journal.retry_at = 0;
    bool ok = journal_checkpoint(keeper, &checkpoint, err);
    store_drop(&keeper->store);
    log_event(LOG_LEVEL_INFO, "broker.stop", NULL);
    return ok;
}

bool keeper_run(struct keeper *keeper, json_t *start, struct err *err)
{
    if (!keeper_open(keeper, start, err))
        return false;
    log_event(LOG_LEVEL_INFO, "broker.start",
              json_pack("{s:s, s:s, s:i, s:o}", "version", CHIT_VERSION, "broker",
                        store_broker_id(keeper->store), "pid", getpid(), "socket",
                        json_text(keeper->settings.admin_socket)));
    tell_supervisor("READY=1");
    while (!keeper->stopping || (is_busy(keeper) && clock_boot() < keeper->stop_by))
        loop_turn();
    return keeper_close(keeper, err);
}
