#include "broker/keeper/admin/call.h"

#include "broker/policy/core/pattern.h"

#include <stdio.h>

struct actor call_actor(const struct call *call)
{
    return (struct actor){call->peer->uid, call->peer->user};
}

struct record_draft call_record(const struct call *call, enum event event)
{
    return record_draft_new(event,
                            &(struct about){.uid = call->peer->uid, .user = call->peer->user});
}

static bool sees_uid(const struct call *call, int64_t uid)
{
    return (call->peer->roles & ROLE_ADMIN) || call->peer->uid == uid;
}

bool call_sees(const struct call *call, const struct task *task)
{
    return sees_uid(call, task->facts.creator.uid);
}

bool call_check_role(const struct call *call, unsigned roles, struct err *err)
{
    const char *other = roles & ROLE_LAUNCHER ? " or launcher" : "";

    if (call->peer->roles & (roles | ROLE_ADMIN))
        return true;
    call->refused->reason =
        call->peer->roles ? "the caller's role does not allow this" : "the caller has no role";
    return err_set(err, ERR_FORBIDDEN,
                   "ask the broker's admin to add you to `roles` in config.json",
                   "this needs the role admin%s%s, which %s does not have", other,
                   roles & ROLE_AUDITOR ? " or auditor" : "", call->peer->user);
}

bool call_may_touch(const struct call *call, const char *task, int64_t creator)
{
    if (sees_uid(call, creator))
        return true;
    call->refused->reason = "the task is another user's";
    (void)snprintf(call->refused->task, sizeof call->refused->task, "%s", task);
    return false;
}

bool call_may_launch(const void *context, const char *template, struct err *err)
{
    const struct call *call = context;

    if (call->peer->roles & ROLE_ADMIN)
        return true;
    for (size_t i = 0; i < json_array_size(call->peer->launchable); i++)
        if (pattern_matches(json_string_value(json_array_get(call->peer->launchable, i)), template))
            return true;
    call->refused->reason = "the template is not open to the caller";
    (void)snprintf(call->refused->template, sizeof call->refused->template, "%s", template);
    return err_set(err, ERR_FORBIDDEN,
                   "see `chit template list`, or ask an admin to open it to you",
                   "the template '%.64s' is not open to %s", template, call->peer->user);
}
