/* Tasks and grants in the form that both APIs give. */
#include "broker/keeper/task.h"

#include "broker/keeper/approval.h"

static const char *state_of(const struct grant *grant, bool pending)
{
    if (grant_is_suspended(grant))
        return "suspended";
    return pending ? "pending" : "active";
}

json_t *grant_view(const struct grant *grant, bool pending)
{
    static const char *const approvals[] = {"none", "grant", "use"};
    const struct scope_terms *terms = grant->terms;
    const struct grant *counted = grant;
    json_t *env = json_object_get(terms->bound, "env");

    /* Against a limit, what counts is the uses of all that share it. */
    while (terms->max_uses && counted->parent)
        counted = counted->parent;
    json_t *view = json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:O, s:s?, s:s?, s:s, s:s, s:s, s:s, s:s, s:o, s:I, s:s}", "id",
        grant->id, "task", grant->task->id, "template", terms->template, "grant", terms->text,
        "description", terms->description ? terms->description : "", "params", terms->params,
        "secret", terms->secret, "secret_kind", json_get_string(grant_secret(grant), "kind"),
        "delivery", terms->direct ? "direct" : "proxy", "approval", approvals[terms->approval],
        "state", state_of(grant, pending), "ttl", duration_format(terms->ttl).text, "max_ttl",
        duration_format(terms->max_ttl).text, "max_uses",
        terms->max_uses ? json_integer(terms->max_uses) : json_null(), "uses", counted->uses,
        "digest", terms->digest);
    return json_join(json_join(view, scope_describe(grant->scope)),
                     json_pack("{s:o, s:o, s:o*}", "routes", scope_routes(grant->scope), "env",
                               env ? json_incref(env) : json_array(), "warning",
                               template_syntax_warning(grant->document)));
}

json_t *task_grants_view(const struct task *task)
{
    json_t *grants = json_array();

    for (size_t i = 0; i < task->grant_count; i++)
        json_array_append_new(grants,
                              grant_view(task->grants[i], approval_is_pending(task->grants[i])));
    LIST_EACH (approval, &task->approvals, approval, of_task)
        if (approval->proposed && !approval->answered)
            json_array_append_new(grants, grant_view(approval->proposed, true));
    return grants;
}

json_t *task_view(const struct task *task)
{
    const json_t *facts = task->facts;

    return json_pack(
        "{s:s, s:s?, s:s?, s:o, s:I, s:s, s:o, s:o, s:I, s:O, s:o, s:I, s:I, s:I}", "id", task->id,
        "name", json_get_string(facts, "name"), "parent", json_get_string(facts, "parent"), "dir",
        json_text(task->dir), "uid", (json_int_t)task->creator.uid, "user", task->creator.user,
        "created_at", json_time(json_get_integer(facts, "created_at")), "expires_at",
        json_time(task->expires_at), "rate", task->rate, "ask", json_object_get(facts, "ask"),
        "grants", task_grants_view(task), "leases", task->counters[COUNT_LEASES], "uses",
        task->counters[COUNT_USES], "refusals", task->counters[COUNT_REFUSALS]);
}

json_t *task_tree_view(const struct task *top)
{
    json_auto_t *views = json_object();

    for (const struct task *task = top; task; task = task_next_within(task, top)) {
        json_t *view = json_join(task_view(task), json_pack("{s:[]}", "subtasks"));
        if (json_object_set_new(views, task->id, view) == 0 && task != top)
            json_array_append(json_object_get(json_object_get(views, task->parent->id), "subtasks"),
                              view);
    }
    return json_incref(json_object_get(views, top->id));
}
