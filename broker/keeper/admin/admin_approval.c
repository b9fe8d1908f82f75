/* Routes for approvals. They are on the admin socket alone, so nothing in a sandbox can answer. */
#include "base/document.h"
#include "broker/keeper/admin/server.h"
#include "broker/keeper/model/approval.h"
#include "broker/keeper/model/request_body.h"

static bool list_approvals(struct call *call, UNUSED struct err *err)
{
    json_t *list = json_array();

    LIST_EACH (approval, &keeper.approvals, approval, node)
        if (!approval->answered)
            json_array_append_new(list, approval_view(approval));
    return call_reply(call, 200, list);
}

static struct approval *find_pending(const struct call *call, struct err *err)
{
    LIST_EACH (approval, &keeper.approvals, approval, node)
        if (!approval->answered && text_equal(approval->id, call->arg))
            return approval;
    err_set(err, ERR_NOT_FOUND,
            "see `chit approval list`; it may be answered, withdrawn or timed out",
            "no approval '%.64s' is pending", call->arg);
    return NULL;
}

static bool answer(struct call *call, bool allow, struct err *err)
{
    static const char *const keys[] = {"reason", NULL};
    struct approval *approval = find_pending(call, err);
    struct actor by = call_actor(call);
    const char *reason = NULL;

    if (!approval || !document_check_keys(call->body, "", keys, err) ||
        !request_text(call->body, "reason", REASON_MAX, &reason, err))
        return false;
    json_auto_t *view = approval_view(approval);
    if (!allow)
        approval_deny(approval, &by, reason);
    else if (!approval_allow(approval, &by, reason, err))
        return false;
    journal_commit();
    return call_reply(call, 200, MOVE(view));
}

static bool allow_approval(struct call *call, struct err *err)
{
    return answer(call, true, err);
}

static bool deny_approval(struct call *call, struct err *err)
{
    return answer(call, false, err);
}

const struct route approval_routes[] = {
    {"GET", "/v1/approvals", ROLE_ADMIN, list_approvals},
    {"POST", "/v1/approvals/*/allow", ROLE_ADMIN, allow_approval},
    {"POST", "/v1/approvals/*/deny", ROLE_ADMIN, deny_approval},
    {0},
};
