#include "broker/keeper/stop.h"

#include "broker/keeper/approval.h"
#include "broker/keeper/job.h"
#include "broker/keeper/refused.h"
#include "broker/keeper/server.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { DRAIN_MS = 10 * SECOND_MS };

void tell_supervisor(const char *state)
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

json_t *broker_record(const char *event, const struct actor *by)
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
    links_drain(keeper);
    log_event(LOG_LEVEL_INFO, "broker.stopping", NULL);
    tell_supervisor("STOPPING=1");
    LIST_EACH (task, &keeper->tasks, task, node)
        approvals_cancel(task, NULL, ERR_UNAVAILABLE, "the broker is stopping");
}

static bool is_busy(const struct keeper *keeper)
{
    if (list_linked(&keeper->links) || jobs_running() || server_is_busy())
        return true;
    /* A connection in a listen queue gets a gateway in the next turn. */
    LIST_EACH (task, &keeper->tasks, task, node)
        if (poll(&(struct pollfd){task->listener, POLLIN}, 1, 0) > 0)
            return true;
    return false;
}

bool keeper_close(struct keeper *keeper, struct err *err)
{
    AUTO(buf) checkpoint = {0};

    while (clock_boot() < keeper->stop_by && is_busy(keeper))
        loop_turn();
    while (list_linked(&keeper->links))
        link_close(OWNER(keeper->links.next, link, node), "the broker stopped");
    LIST_EACH (task, &keeper->tasks, task, node) {
        refusals_summarise(task);
        if (task->save_counters.fire)
            task_save_counters(task);
    }
    refused_flush();
    journal_keep(keeper, MOVE(keeper->stop_record));
    keeper->journal.retry_at = 0;
    bool ok = journal_checkpoint(keeper, &checkpoint, err);
    store_drop(&keeper->store);
    server_close();
    log_event(LOG_LEVEL_INFO, "broker.stop", NULL);
    return ok;
}
