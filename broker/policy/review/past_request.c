#include "broker/policy/review/past_request.h"

enum { TALLY_WORDS_MAX = 400 };

bool history_open(struct history *history, const struct template *template, struct err *err)
{
    history->template = template;
    history->tasks = json_object();
    return history->tasks || err_no_memory(err);
}

static void unbind(struct history *history)
{
    while (history->count)
        scope_drop(&history->scopes[--history->count]);
    history->bound_task = NULL;
}

void history_drop(struct history *history)
{
    unbind(history);
    json_decref(history->tasks);
}

void past_request_drop(struct past_request *request)
{
    action_drop(&request->action);
}

static bool is_own(const struct history *history, const json_t *value)
{
    return text_equal(json_get_string(value, "template"), template_name(history->template));
}

static json_t *find_task(const struct history *history, const json_t *record, const char *key)
{
    const char *id = json_get_string(record, key);

    return id ? json_object_get(history->tasks, id) : NULL;
}

/* A subtask's grants are its parent's, so ${task} in them is the parent's id. */
static bool add_task(const struct history *history, const json_t *record, struct err *err)
{
    const json_t *parent = find_task(history, record, "parent");
    json_t *as = parent ? json_object_get(parent, "as") : json_object_get(record, "task");
    json_auto_t *task = json_object();

    return put(task, "as", json_incref(as), err) && put(task, "grants", json_object(), err) &&
           put(history->tasks, json_get_string(record, "task"), MOVE(task), err);
}

static bool add_grant(struct history *history, const json_t *record, const json_t *grant,
                      const char *id_key, struct err *err)
{
    const char *id = json_get_string(grant, id_key);
    json_t *params = json_object_get(grant, "params");

    if (!id || !json_get_string(record, "task") || !is_own(history, grant))
        return true;
    unbind(history);
    if (!find_task(history, record, "task") && !add_task(history, record, err))
        return false;
    return put(json_object_get(find_task(history, record, "task"), "grants"), id,
               params ? json_incref(params) : json_object(), err);
}

/* Without the values of parameters that the template no longer has. */
static bool bind_grant(struct history *history, const char *id, json_t *recorded, struct err *err)
{
    const json_t *specs = json_object_get(history->template->document, "params");
    json_auto_t *params = json_object();
    const char *name;
    json_t *value;

    if (!params)
        return err_no_memory(err);
    json_object_foreach (recorded, name, value)
        if (json_object_get(specs, name) && !put(params, name, json_incref(value), err))
            return false;
    if (!scope_bind(history->template, params, json_get_string(history->bound_task, "as"),
                    &history->scopes[history->count], err))
        return err->code != ERR_INTERNAL;
    history->grants[history->count++] = id;
    return true;
}

static bool bind_task(struct history *history, const json_t *task, struct err *err)
{
    const char *id;
    json_t *params;

    if (history->bound_task == task)
        return true;
    unbind(history);
    history->bound_task = task;
    json_object_foreach (json_object_get(task, "grants"), id, params)
        if (history->count < HELD_MAX && !bind_grant(history, id, params, err))
            return false;
    return true;
}

static bool read_request(struct history *history, const json_t *record, bool allowed,
                         struct past_request *out, struct err *err)
{
    const json_t *task = find_task(history, record, "task");

    if (!task || !json_object_get(record, "action") ||
        (!allowed && !text_equal(json_get_string(record, "code"), err_name(ERR_OUT_OF_SCOPE))))
        return true;
    if (!bind_task(history, task, err))
        return false;
    if (!action_from_record(record, &out->action, err))
        return err_prefix(err, "record %lld", (long long)json_get_integer(record, "seq"));
    out->allowed = allowed;
    out->followed = text_equal(json_get_string(record, "rule"), "follow");
    out->own = is_own(history, record);
    out->scope = 0;
    while (out->scope < history->count &&
           !text_equal(history->grants[out->scope], json_get_string(record, "grant")))
        out->scope++;
    return true;
}

bool history_read(struct history *history, const json_t *record, struct past_request *out,
                  struct err *err)
{
    const char *event = json_get_string(record, "event");
    const json_t *grants = json_object_get(record, "grants");

    if (text_equal(event, "use") || text_equal(event, "deny"))
        return read_request(history, record, text_equal(event, "use"), out, err);
    if (text_equal(event, "grant.add"))
        return add_grant(history, record, record, "grant", err);
    if (text_equal(event, "task.end") && find_task(history, record, "task")) {
        unbind(history);
        json_object_del(history->tasks, json_get_string(record, "task"));
    }
    for (size_t i = 0; text_equal(event, "task.create") && i < json_array_size(grants); i++)
        if (!add_grant(history, record, json_array_get(grants, i), "id", err))
            return false;
    return true;
}

struct decision history_decide(const struct history *history, const struct past_request *request)
{
    const struct scope *const *scopes = (const struct scope *const *)history->scopes;

    if (request->followed)
        return policy_decide_followed(scopes, history->count, request->scope, request->action);
    return policy_decide(scopes, history->count, ANY_SCOPE, request->action);
}

bool tally_add(struct tally *tally, const struct action *action, const json_t *record,
               const char *now, struct err *err)
{
    AUTO(buf) words = {0};

    action_describe(action, &words);
    buf_truncate(&words, TALLY_WORDS_MAX);
    json_auto_t *request = words.failed ? NULL : json_text(words.data);
    buf_printf(&words, "\n%s", now ? now : "");
    if (!request || words.failed || (!tally->rows && !(tally->rows = json_object())))
        return err_no_memory(err);
    json_t *row = json_object_get(tally->rows, words.data);
    if (!row && json_object_size(tally->rows) == TALLY_MAX) {
        tally->unlisted++;
        return true;
    }
    if (!row && json_object_set_new_nocheck(tally->rows, words.data, row = json_object()) != 0)
        return err_no_memory(err);
    return put(row, "request", MOVE(request), err) &&
           (!now || put(row, "now", json_string(now), err)) &&
           put(row, "count", json_integer(json_get_integer(row, "count") + 1), err) &&
           put(row, "seq", json_integer(json_get_integer(record, "seq")), err);
}

json_t *tally_rows(const struct tally *tally)
{
    json_auto_t *list = json_array();
    const char *key;
    json_t *row;

    json_object_foreach (tally->rows, key, row)
        if (json_array_append(list, row) != 0)
            return NULL;
    return MOVE(list);
}

void tally_drop(struct tally *tally)
{
    json_decref(tally->rows);
}
