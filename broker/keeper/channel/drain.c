#include "broker/keeper/channel/drain.h"

#include "broker/keeper/channel/link.h"
#include "broker/keeper/model/approval.h"
#include "broker/keeper/system/accounts.h"
#include "broker/keeper/system/process.h"

#include <unistd.h>

enum { DRAIN_MS = 10 * SECOND_MS };

struct record_draft broker_record(enum event event, const struct actor *by)
{
    AUTO_FREE char *own = by ? NULL : user_name(geteuid());

    return record_draft_new(
        event, &(struct about){.uid = by ? by->uid : geteuid(), .user = by ? by->user : own});
}

void drain_begin(const struct actor *by)
{
    if (keeper.stopping)
        return;
    keeper.stopping = true;
    keeper.stop_by = clock_boot() + DRAIN_MS;
    keeper.stop_record = broker_record(EVENT_BROKER_STOP, by);
    links_drain();
    log_event(LOG_LEVEL_INFO, "broker.stopping", NULL);
    tell_supervisor("STOPPING=1");
    LIST_EACH (task, &keeper.tasks, task, node)
        approvals_cancel(task, NULL, ERR_UNAVAILABLE, "the broker is stopping");
}
