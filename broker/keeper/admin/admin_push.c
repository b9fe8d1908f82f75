/* The route for what a task pushed. It reads the records, so it also knows of tasks that ended, and
 * of pushes under an earlier broker. Unlike the audit routes, it is open to the task's launcher. */
#include "broker/keeper/admin/server.h"
#include "broker/record/record.h"
#include "store/handle.h"
#include "store/record_search.h"

struct pushed_ref {
    int64_t use;
    size_t index;
    json_t *update;
};

struct push_search {
    int64_t creator; /* -1 until the task's first record is found */
    int64_t end;     /* the seq of its `task.end`, or 0 */
    json_t *family;  /* the ids of the task and of its subtasks, as keys */
    json_t *open;    /* by the seq of its use, the updates of each push that has no result yet */
    ARRAY(struct pushed_ref) refs;
};

static void push_search_drop(struct push_search **slot)
{
    AUTO_FREE struct push_search *search = MOVE(*slot);

    for (size_t i = 0; i < search->refs.count; i++)
        json_decref(search->refs.at[i].update);
    free(search->refs.at);
    json_decref(search->family);
    json_decref(search->open);
}

static void add_use(struct push_search *search, struct record *record)
{
    const struct fields *fields = record_fields(record);
    json_auto_t *updates = json_array();

    JSON_EACH (i, ref, fields->refs) {
        const char *id = json_get_string(ref, "new") ?: "";
        json_t *update =
            json_pack("{s:s*, s:s*, s:s*, s:s*, s:s, s:b, s:b}", "origin", fields->origin, "repo",
                      json_get_string(fields->action, "repo"), "ref", json_get_string(ref, "ref"),
                      "old", json_get_string(ref, "old"), "new", id, "deleted",
                      !id[strspn(id, "0")], "confirmed", false);

        json_array_append(updates, update);
        ARRAY_ADD(&search->refs, (struct pushed_ref){record->seq, i, update});
    }
    if (json_array_size(updates))
        json_object_set(search->open, seq_text(record->seq).text, updates);
}

/* An update that was refused is emptied. */
static void add_result(struct push_search *search, const struct fields *fields)
{
    const bool turned_away = fields->status.value >= 300 && fields->status.value < 500;
    const struct short_text use = seq_text(fields->use);

    JSON_EACH (i, update, json_object_get(search->open, use.text)) {
        const char *verdict = json_get_string(json_array_get(fields->verdicts, i), "verdict");

        if (text_equal(verdict, "accepted"))
            json_object_set_new(update, "confirmed", json_true());
        else if (turned_away || text_equal(verdict, "declined"))
            json_object_clear(update);
    }
    json_object_del(search->open, use.text);
}

static bool read_task(struct push_search *search, struct store *store, const char *id, bool is_top,
                      struct err *err)
{
    struct audit_range range = {.task = id};

    for (bool more = true; more;) {
        AUTO(buf) lines = {0};

        if (!audit_page(store, &range, &lines, &more, err))
            return false;
        for (struct reader in = buf_reader(&lines), line; reader_until(&in, "\n", &line);) {
            AUTO(record) record = record_of_line(line);

            if (record.type == EVENT_USE && record_mentions(&record, "\"refs\""))
                add_use(search, &record);
            else if (record.type == EVENT_RESULT && json_object_size(search->open))
                add_result(search, record_fields(&record));
            else if (is_top && record.type == EVENT_TASK_CREATE)
                search->creator = record_fields(&record)->uid.value;
            else if (is_top && record.type == EVENT_TASK_END)
                search->end = record.seq;
        }
    }
    json_object_set_new(search->family, id, json_true());
    return true;
}

/* Ids ascend in the order of creation, so subtasks are among the tasks that follow, and each comes
 * after its parent. */
static bool read_subtasks(struct push_search *search, struct store *store, const char *top,
                          struct err *err)
{
    for (AUTO_FREE char *id = xstrdup(top);;) {
        AUTO(buf) next = {0};
        AUTO(buf) line = {0};
        bool more;

        if (!audit_task_after(store, id, &next, err))
            return false;
        if (!next.len)
            return true;
        free(id);
        id = buf_take(&next);
        if (!audit_page(store, &(struct audit_range){.task = id, .rows = 1}, &line, &more, err))
            return false;
        AUTO(record) first = record_of_line(reader_trim(reader_of_text(buf_text(&line))));
        if (search->end && first.seq > search->end)
            return true;
        if (json_object_get(search->family, record_fields(&first)->parent ?: "") &&
            !read_task(search, store, id, false, err))
            return false;
    }
}

static bool search_records(const struct call *call, void *context, struct err *err)
{
    struct push_search *search = context;
    AUTO(store) *store = NULL;

    return store_open_reader(keeper.settings.database, &store, err) &&
           read_task(search, store, call->arg, true, err) &&
           (search->creator < 0 || read_subtasks(search, store, call->arg, err));
}

static int compare_pushed(const void *left, const void *right)
{
    const struct pushed_ref *a = left, *b = right;

    if (a->use != b->use)
        return a->use < b->use ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool reply_with_pushes(struct call *call, void *context, bool ok, struct err *err)
{
    AUTO(push_search) *search = context;

    if (!ok)
        return false;
    /* A launcher is told of another's task what it is told of one that does not exist. */
    if (search->creator < 0 || !call_may_touch(call, call->arg, search->creator))
        return err_set(err, ERR_NOT_FOUND, "if its records were archived, see `chit audit log`",
                       "the log has no task '%.64s'", call->arg);
    json_t *list = json_array();
    if (search->refs.count)
        qsort(search->refs.at, search->refs.count, sizeof *search->refs.at, compare_pushed);
    for (size_t i = 0; i < search->refs.count; i++)
        if (json_object_size(search->refs.at[i].update))
            json_array_append(list, search->refs.at[i].update);
    return call_reply(call, 200, list);
}

static bool list_pushes(struct call *call, struct err *err)
{
    struct push_search *search = NEW(push_search);

    *search = (struct push_search){.creator = -1, .family = json_object(), .open = json_object()};
    /* So that the search sees what waits for the next commit. A full disk must not stop it. */
    (void)!journal_transact(NULL, NULL, NULL, err);
    return call_work(call, search_records, reply_with_pushes, search);
}

const struct route push_routes[] = {
    {"GET", "/v1/tasks/*/pushes", ROLE_LAUNCHER, list_pushes},
    {0},
};
