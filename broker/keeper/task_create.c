/* Making a task, or a subtask, from a request. */
#include "broker/keeper/task.h"

#include "base/document.h"
#include "base/file.h"
#include "broker/keeper/process.h"
#include "broker/keeper/task_id.h"
#include "broker/wire/ca.h"

#include <sys/param.h>

static bool check_uids(const json_t *uids, struct err *err)
{
    bool ok = !uids || (json_is_array(uids) && json_array_size(uids) <= UIDS_MAX);

    for (size_t i = 0; ok && i < json_array_size(uids); i++) {
        const json_t *uid = json_array_get(uids, i);
        ok = json_is_integer(uid) && json_integer_value(uid) >= 0 &&
             json_integer_value(uid) < UINT32_MAX;
    }
    return ok || err_set(err, ERR_MALFORMED, "write it like [1000, 1001]",
                         "'uids' must be a list of up to %d user ids", UIDS_MAX);
}

static bool check_body(const struct task_order *order, struct err *err)
{
    static const char *const task_keys[] = {"grants", "ask",  "ttl",    "name",
                                            "uids",   "rate", "attach", NULL};
    static const char *const subtask_keys[] = {"grants", "ttl", "name", NULL};
    const json_t *body = order->body, *rate = json_object_get(body, "rate");
    const char *name = NULL;

    if (!document_check_keys(body, "", order->parent ? subtask_keys : task_keys, err) ||
        !request_texts(body, "grants", GRANTS_MAX, err) ||
        !request_texts(body, "ask", GRANTS_MAX, err) ||
        !request_text(body, "name", REASON_MAX, &name, err) ||
        !check_uids(json_object_get(body, "uids"), err))
        return false;
    if (name && !text_is_name(name))
        return err_set(err, ERR_MALFORMED, NAME_HINT, "'%.64s' is not a task name", name);
    if (rate && (json_integer_value(rate) < 1 || json_integer_value(rate) > RATE_MAX))
        return err_set(err, ERR_MALFORMED, "give the requests a second",
                       "'rate' must be a whole number from 1 to %d", RATE_MAX);
    return true;
}

/* Room that an ended task leaves is for the parked ones first. */
static bool check_descriptors(const struct keeper *keeper, const struct task_order *order,
                              struct err *err)
{
    size_t needed = descriptors_per_task(order->owner != 0);

    if (list_linked(&keeper->parked) && keeper->why_parked.code == ERR_LIMIT)
        return tasks_check_unparked(keeper, err);
    return descriptors_check_tasks(&keeper->descriptors, needed, err);
}

static bool check_room(const struct keeper *keeper, const struct task_order *order, struct err *err)
{
    struct task *parent = order->parent;
    size_t depth = 0, family = 0;

    if (keeper->stopping)
        return err_set(err, ERR_UNAVAILABLE, "try again in a moment", "the broker is stopping");
    if (keeper->task_count >= TASKS_MAX)
        return err_set(err, ERR_LIMIT, "end some with `chit task end`",
                       "the broker already has %d tasks", TASKS_MAX);
    if (!check_descriptors(keeper, order, err))
        return false;
    if (!parent)
        return true;
    for (const struct task *above = parent; above; above = above->parent)
        depth++;
    if (depth > SUBTASK_DEPTH_MAX)
        return err_set(err, ERR_LIMIT, "start it from a task nearer the top",
                       "subtasks nest at most %d deep", SUBTASK_DEPTH_MAX);
    for (const struct task *root = task_root(parent), *at = root;
         (at = task_next_within(at, root));)
        family++;
    if (family >= SUBTASKS_MAX)
        return err_set(err, ERR_LIMIT, "wait until one of them ends",
                       "the task already has %d subtasks", SUBTASKS_MAX);
    return task_charge_sync(parent, err);
}

static json_t *list_or_empty(const json_t *object, const char *key)
{
    const json_t *list = json_object_get(object, key);

    return list ? json_deep_copy(list) : json_array();
}

static bool make_facts(const struct keeper *keeper, const struct task_order *order, const char *id,
                       json_t **out, struct err *err)
{
    const struct task *parent = order->parent;
    const json_t *limits = parent ? parent->facts : order->body;
    int64_t ttl = parent ? INT64_MAX / 2 : HOUR_MS, rate = json_get_integer(limits, "rate");
    json_auto_t *ca = NULL;

    if (!request_duration(order->body, "ttl", &ttl, err))
        return false;
    int64_t now = clock_wall(), expires_at = now + ttl, deadline = clock_boot() + ttl;
    if (parent) {
        expires_at = MIN(expires_at, parent->expires_at);
        deadline = MIN(deadline, parent->deadline);
    }
    if (!ca_create(id, expires_at, &ca, err))
        return false;
    *out = json_pack("{s:s?, s:s?, s:I, s:s, s:o, s:o, s:I, s:I, s:I, s:I, s:s, s:O, s:i, s:I}",
                     "name", json_get_string(order->body, "name"), "parent",
                     parent ? parent->id : NULL, "uid", (json_int_t)order->creator.uid, "user",
                     order->creator.user, "uids", list_or_empty(limits, "uids"), "ask",
                     list_or_empty(order->body, "ask"), "rate", rate ? rate : RATE_DEFAULT,
                     "created_at", now, "expires_at", expires_at, "deadline", deadline, "boot_id",
                     keeper->boot_id, "ca", ca, "owner_pid", order->owner, "owner_start",
                     order->owner ? process_start_time(order->owner) : 0);
    return *out || err_no_memory(err);
}

static bool pass_gate(const struct task_order *order, const char *text, struct err *err)
{
    json_auto_t *parts = NULL;

    return !order->gate ||
           (grant_text_parse(text, &parts, err) &&
            order->gate(order->gate_context, json_get_string(parts, "template"), err));
}

static bool add_grant(struct task *task, const struct task_order *order, const char *text,
                      struct err *err)
{
    AUTO(grant) *grant = NULL;
    struct grant *held = NULL;

    if (!task->parent)
        return pass_gate(order, text, err) && grant_from_text(task, text, &grant, err) &&
               grant_attach(&grant, err);
    return grant_find(task->parent, text, &held, err) && grant_inherit(task, held, &grant, err) &&
           grant_attach(&grant, err);
}

static bool add_grants(struct task *task, const struct task_order *order, struct err *err)
{
    const json_t *grants = json_object_get(order->body, "grants");
    const json_t *ask = json_object_get(order->body, "ask");

    for (size_t i = 0; i < json_array_size(grants); i++)
        if (!add_grant(task, order, json_string_value(json_array_get(grants, i)), err))
            return false;
    for (size_t i = 0; i < json_array_size(ask); i++) {
        const char *name = json_string_value(json_array_get(ask, i));
        if (!pass_gate(order, name, err) || !catalog_template(task->keeper, name, err))
            return false;
    }
    return true;
}

static json_t *creation_record(const struct task *task)
{
    json_t *grants = json_array();

    for (size_t i = 0; i < task->grant_count; i++) {
        const struct scope_terms *terms = task->grants[i]->terms;
        json_t *grant =
            json_pack("{s:s, s:s, s:s*, s:s, s:O, s:s, s:O}", "id", task->grants[i]->id, "template",
                      terms->template, "secret", terms->secret, "digest", terms->digest, "params",
                      terms->params, "grant", terms->text, "bound", terms->bound);
        if (json_array_append_new(grants, grant) < 0)
            json_decref(MOVE(grants));
    }
    return json_join(task_record(task, "task.create", NULL),
                     json_pack("{s:s*, s:s*, s:o, s:I, s:O, s:o}", "name",
                               json_get_string(task->facts, "name"), "parent",
                               json_get_string(task->facts, "parent"), "expires_at",
                               json_time(task->expires_at), "rate", task->rate, "ask",
                               json_object_get(task->facts, "ask"), "grants", grants));
}

static bool establish(struct task *task, struct err *err)
{
    json_auto_t *record = creation_record(task);
    struct err ignored;

    if (!record)
        return err_no_memory(err);
    if (task_dir_create(task, err) && task_open(task, err) &&
        journal_transact(task->keeper, task_put, task, MOVE(record), err))
        return true;
    if (!dir_remove(task->dir, &ignored))
        log_error("task.dir", &ignored);
    return false;
}

bool task_create(struct keeper *keeper, const struct task_order *order, struct task **out,
                 struct err *err)
{
    AUTO(task) *task = NULL;
    json_auto_t *facts = NULL;
    char id[ID_SIZE];

    if (!task_id_make(keeper, id, err) || !check_body(order, err) ||
        !check_room(keeper, order, err) || !make_facts(keeper, order, id, &facts, err) ||
        !task_new(keeper, id, facts, order->parent, &task, err) || !add_grants(task, order, err) ||
        !establish(task, err))
        return false;
    task_activate(task);
    log_event(LOG_LEVEL_INFO, "task.create",
              json_pack("{s:s, s:s}", "task", task->id, "user", task->creator.user));
    *out = MOVE(task);
    return true;
}
