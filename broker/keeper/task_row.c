/* Tasks as the vault holds them, and bringing them back after a restart. */
#include "broker/keeper/task.h"

#include "base/log.h"
#include "broker/keeper/credential.h"
#include "broker/keeper/lease.h"
#include "store/record_search.h"

#include <stdio.h>
#include <sys/param.h>

static const char *const counter_keys[TASK_COUNTERS] = {"leases", "uses", "refusals"};

static json_t *grant_row(const struct grant *grant)
{
    json_t *origin = grant->parent ? json_pack("{s:s}", "parent", grant->parent->id)
                                   : json_pack("{s:O, s:O}", "document", grant->document, "params",
                                               grant->terms->params);

    return json_join(json_pack("{s:s, s:b, s:O*}", "id", grant->id, "suspended", grant->suspended,
                               "approved", grant->approved),
                     origin);
}

static json_t *task_row(const struct task *task)
{
    json_t *grants = json_array();

    for (size_t i = 0; i < task->grant_count; i++)
        if (json_array_append_new(grants, grant_row(task->grants[i])) < 0)
            json_decref(MOVE(grants));
    return json_pack("{s:O, s:o, s:O*}", "facts", task->facts, "grants", grants, "followed",
                     task->followed);
}

static json_t *counters_row(const struct task *task)
{
    json_t *row = json_pack("{s:I}", "seq", audit_last_seq(task->keeper->store));
    int faults = 0;

    for (size_t i = 0; i < TASK_COUNTERS; i++)
        faults += json_object_set_new(row, counter_keys[i], json_integer(task->counters[i]));
    for (size_t i = 0; i < task->grant_count; i++)
        faults +=
            json_object_set_new(row, task->grants[i]->id, json_integer(task->grants[i]->uses));
    if (faults)
        json_decref(MOVE(row));
    return row;
}

bool task_put(struct store *store, void *context, struct err *err)
{
    const struct task *task = context;
    json_auto_t *row = task_row(task);
    json_auto_t *counters = counters_row(task);

    if (!row || !counters)
        return err_no_memory(err);
    return vault_put(store, VAULT_TASK, task->id, row, err) &&
           vault_put(store, VAULT_COUNTERS, task->id, counters, err);
}

/* Short of memory this deletes the row: the older one would undo a suspension at a restart. */
void task_save(struct task *task)
{
    journal_keep_row(task->keeper, VAULT_TASK, task->id, task_row(task));
}

void task_save_counters(struct task *task)
{
    json_t *row = counters_row(task);

    timer_stop(&task->save_counters);
    /* Short of memory the older row stays, and a restart counts the records since. */
    if (row)
        journal_keep_row(task->keeper, VAULT_COUNTERS, task->id, row);
}

static bool load_grant(struct task *task, const json_t *row, const json_t *counters,
                       struct err *err)
{
    AUTO(grant) *grant = NULL;
    struct grant *held = NULL;

    if (task->parent ? !grant_find(task->parent, json_get_string(row, "parent"), &held, err) ||
                           !grant_inherit(task, held, &grant, err)
                     : !grant_from_document(task, json_object_get(row, "document"),
                                            json_object_get(row, "params"), &grant, err))
        return false;
    (void)snprintf(grant->id, sizeof grant->id, "%s", json_get_string(row, "id"));
    grant->suspended = json_get_bool(row, "suspended");
    grant->approved = json_incref(json_object_get(row, "approved"));
    grant->uses = json_get_integer(counters, grant->id);
    json_t *warning = task->parent ? NULL : template_syntax_warning(grant->document);
    if (warning)
        log_event(LOG_LEVEL_WARNING, "template.warning",
                  json_pack("{s:s, s:s, s:o}", "template", grant->terms->template, "task", task->id,
                            "message", warning));
    return grant_attach(&grant, err);
}

/* Adds to `faults` why a task cannot live on. It is loaded all the same, so that its leases and
 * its end are recorded like any other's. */
static bool load_task(struct keeper *keeper, const char *id, const json_t *row,
                      const json_t *counters, json_t *faults, struct err *err)
{
    json_t *facts = json_object_get(row, "facts");
    const json_t *grants = json_object_get(row, "grants");
    const char *parent = json_get_string(facts, "parent"), *fault = NULL;
    struct task *task = NULL;

    if (!task_new(keeper, id, facts, task_find(keeper, parent), &task, err))
        return false;
    task_activate(task);
    task->followed = json_incref(json_object_get(row, "followed"));
    for (size_t i = 0; i < TASK_COUNTERS; i++)
        task->counters[i] = json_get_integer(counters, counter_keys[i]);
    if (parent && !task->parent)
        fault = "its parent ended";
    else if (!counters)
        fault = "its counters are missing from the store";
    for (size_t i = 0; !fault && i < json_array_size(grants); i++) {
        if (load_grant(task, json_array_get(grants, i), counters, err))
            continue;
        /* That is a lack of memory, which says nothing against the task. */
        if (err->code == ERR_INTERNAL)
            return false;
        fault = err->message;
    }
    if (!text_equal(json_get_string(facts, "boot_id"), keeper->boot_id))
        fault = "the machine restarted";
    if (!fault && !task_dir_check(task, &fault, err))
        return false;
    task_park(task);
    return !fault || json_object_set_new(faults, id, json_text(fault)) == 0 || err_no_memory(err);
}

static int64_t saved_seq(const json_t *saved, const struct task *task)
{
    return json_get_integer(json_object_get(saved, task->id), "seq");
}

/* Adds a record of `task` to each of the totals above it that were saved before it was written. */
static void count_record(struct task *task, const json_t *record, const json_t *saved)
{
    static const char *const events[TASK_COUNTERS] = {"issue", "use", "deny"};
    const char *event = json_get_string(record, "event");
    struct grant *grant = grant_by_id(task, json_get_string(record, "grant"));

    /* Refusals over the rate were counted before their summary was written, and those of another
     * user are not the task's. */
    if (json_object_get(record, "count") || json_object_get(record, "peer_uid"))
        return;
    for (; task; task = task->parent, grant = grant ? grant->parent : NULL) {
        if (json_get_integer(record, "seq") <= saved_seq(saved, task))
            continue;
        for (size_t i = 0; i < TASK_COUNTERS; i++)
            task->counters[i] += text_equal(event, events[i]);
        if (grant && text_equal(event, "use"))
            grant->uses++;
    }
}

/* Totals are saved once a second, so after a crash the records since then make up the rest. */
static bool recount(struct task *task, const json_t *saved, struct err *err)
{
    struct audit_range range = {.after = saved_seq(saved, task), .task = task->id};

    for (const struct task *above = task->parent; above; above = above->parent)
        range.after = MIN(range.after, saved_seq(saved, above));
    for (bool more = true; more;) {
        AUTO(buf) page = {0};

        if (!audit_page(task->keeper->store, &range, &page, &more, err))
            return false;
        for (struct reader in = reader_of(page.data, page.len), line;
             reader_field(&in, '\n', &line);) {
            json_auto_t *record = NULL;
            if (json_parse(line, &record, err))
                count_record(task, record, saved);
        }
    }
    return true;
}

static size_t depth_of(const json_t *rows, const json_t *row)
{
    size_t depth = 0;

    while (depth < SUBTASK_DEPTH_MAX &&
           (row = json_object_get(rows, json_get_string(json_object_get(row, "facts"), "parent"))))
        depth++;
    return depth;
}

static bool load_tasks(struct keeper *keeper, json_t *faults, struct err *err)
{
    json_auto_t *rows = NULL;
    json_auto_t *counters = NULL;
    const char *id;
    json_t *row;

    if (!vault_load(keeper->store, VAULT_TASK, &rows, err) ||
        !vault_load(keeper->store, VAULT_COUNTERS, &counters, err))
        return false;
    /* Parents first. Ids would not do: they follow a clock that can be set back. */
    for (size_t depth = 0; depth <= SUBTASK_DEPTH_MAX; depth++)
        json_object_foreach (rows, id, row)
            if (depth_of(rows, row) == depth &&
                !load_task(keeper, id, row, json_object_get(counters, id), faults, err))
                return false;
    LIST_EACH (task, &keeper->tasks, task, node)
        if (!recount(task, counters, err))
            return false;
    return true;
}

bool tasks_recover(struct keeper *keeper, struct err *err)
{
    json_auto_t *faults = json_object();
    const char *id;
    json_t *fault;
    struct err why;

    if (!faults)
        return err_no_memory(err);
    if (!load_tasks(keeper, faults, err) || !leases_recover(keeper, err) ||
        !credentials_recover(keeper, err))
        return false;
    json_object_foreach (faults, id, fault) {
        struct task *task = task_find(keeper, id);
        if (task)
            task_end(task, json_string_value(fault), NULL);
    }
    runtime_sweep(keeper);
    tasks_unpark(keeper);
    if (!tasks_check_unparked(keeper, &why))
        log_error("tasks.parked", &why);
    return true;
}
