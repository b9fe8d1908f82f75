#include "broker/keeper/channel/ask_approval.h"

bool ask_needs_approval(const struct ask *ask, struct grant *grant, enum approval_level level)
{
    if (level == APPROVAL_USE)
        return !ask->consent.approval;
    return level == APPROVAL_GRANT && !grant_root(grant)->consent.approval;
}

bool ask_await_approval(struct ask *ask, struct grant *grant, enum approval_level level,
                        struct err *err)
{
    const struct approval_question question = {ask->task, grant, level, ask->action};
    struct approval *approval = level == APPROVAL_GRANT ? approval_pending_for(grant) : NULL;

    if (!approval && !(approval = approval_open(&question, err)))
        return false;
    ask->approval = approval;
    return ask_wait(ask, &approval->waiters);
}

static struct approval *polled_for(const struct ask *ask, enum approval_level level)
{
    LIST_EACH (approval, &ask->task->approvals, approval, of_task)
        if (approval->polled && approval->level == level &&
            (approval->grant == ask->grant ||
             (approval->proposed &&
              text_equal(approval->grant->terms->text, ask->grant->terms->text))))
            return approval;
    return level == APPROVAL_GRANT ? approval_pending_for(ask->grant) : NULL;
}

bool ask_poll_approval(struct ask *ask, enum approval_level level, struct grant **proposed,
                       const char *reason, struct approval **pending, struct err *err)
{
    const struct approval_question question = {ask->task, ask->grant, level, .reason = reason};
    struct approval *approval = polled_for(ask, level);

    if (!approval) {
        if (!(approval = approval_open(&question, err)))
            return false;
        approval->proposed = MOVE(*proposed);
    }
    approval->polled = true;
    *pending = approval->answered ? NULL : approval;
    if (*pending)
        return true;
    /* An answer is given once: a yes is then spent, and after a no the agent may ask anew. */
    ask->consent = consent_of(approval->consent.approval, approval->consent.approver);
    *err = approval->refusal;
    approval_free(approval);
    return ask->consent.approval != NULL;
}
