/* Rows wait in a queue until they have ended, so they leave in the order in which they began. When
 * the queue is full it takes no more, and a further pass starts where it stopped: memory is
 * bounded however many leases are live at once. */
#include "broker/audit/history.h"

#include "base/text.h"
#include "broker/audit/place.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum { QUEUE_MAX = 5000 };

struct entry {
    TAILQ_ENTRY(entry) link;
    json_t *row;
    json_t *handed_out; /* for `direct`, by name: until when each credential works, or null */
    bool over;          /* the lease or the grant has ended */
    bool ended;         /* and so have its credentials: no later record changes the row */
    bool covered;       /* its rules cover the filter's origin and repo */
    bool matched, has_user;
    /* Whether one of its records is from up to the period's end, and one of its requests from the
     * period's start on. A clock can be set back, so the first and the last do not tell. */
    bool began, active;
};

struct pass {
    enum history_kind kind;
    const char *key; /* "lease" or "grant" */
    const struct audit_query *filter;
    struct audit_query activity; /* the terms that one of a row's records must match */
    history_visit *visit;
    void *context;
    struct short_text now;

    TAILQ_HEAD(, entry) queue;
    size_t queued, room;
    json_t *open;     /* by id: the address of each entry that has not ended */
    json_t *by_task;  /* by task: its `user`, `uid` and `expires_at`, and the ids of its `grants` */
    json_t *covering; /* the live grants whose rules cover the filter's origin and repo */
    int64_t cursor;   /* the newest record whose rows were taken in */
    bool full;
};

static void entry_drop(struct entry **slot)
{
    if (!*slot)
        return;
    json_decref((*slot)->row);
    json_decref((*slot)->handed_out);
    free(MOVE(*slot));
}

static struct entry *take_oldest(struct pass *pass)
{
    struct entry *entry = TAILQ_FIRST(&pass->queue);

    TAILQ_REMOVE(&pass->queue, entry, link);
    pass->queued--;
    return entry;
}

static void pass_drop(struct pass *pass)
{
    while (pass->queued) {
        struct entry *entry = take_oldest(pass);
        entry_drop(&entry);
    }
    json_decref(pass->open);
    json_decref(pass->by_task);
    json_decref(pass->covering);
}

static struct entry *find_open(const struct pass *pass, const char *id)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): jansson serves as the hash table
    return id ? (struct entry *)(intptr_t)json_get_integer(pass->open, id) : NULL;
}

static bool copy(json_t *row, const char *key, const json_t *from, const char *from_key)
{
    return json_object_set(row, key, json_object_get(from, from_key) ?: json_null()) == 0;
}

static void count(json_t *row, const char *key, int64_t more)
{
    json_t *number = json_object_get(row, key);

    json_integer_set(number, json_integer_value(number) + more);
}

/* Moves the row's `usable_until` up to `until`, where null is later than any time. */
static bool extend_use(json_t *row, json_t *until)
{
    const json_t *known = json_object_get(row, "usable_until");

    if (json_is_null(known) || (known && json_is_string(until) &&
                                strcmp(json_string_value(until), json_string_value(known)) <= 0))
        return true;
    return json_object_set(row, "usable_until", json_is_string(until) ? until : json_null()) == 0;
}

static bool is_before(const json_t *row, const char *key, const char *time)
{
    return json_get_string(row, key) && strcmp(json_get_string(row, key), time) < 0;
}

static bool is_wanted(const struct pass *pass, const struct entry *entry)
{
    const char *since = pass->filter->since;
    const json_t *row = entry->row;
    bool dead = since && !entry->active &&
                (is_before(row, "ended_at", since) || is_before(row, "expires_at", since)) &&
                (!json_object_get(row, "usable_until") || is_before(row, "usable_until", since));

    return entry->matched && entry->began && !dead &&
           (entry->has_user || audit_query_matches_user(pass->filter, row));
}

/* Hands out the rows at the front that have ended, or at the end of the log all of them. */
static bool emit(struct pass *pass, bool all, struct err *err)
{
    while (pass->queued && (all || TAILQ_FIRST(&pass->queue)->ended)) {
        AUTO(entry) *entry = take_oldest(pass);
        json_t *state = json_object_get(entry->row, "state");
        const char *name;
        json_t *until;

        json_object_foreach (entry->handed_out, name, until)
            if (!extend_use(entry->row, until))
                return err_no_memory(err);
        /* The broker was stopped at its expiry, or this copy of the log ends before it. */
        if (is_before(entry->row, "expires_at", pass->now.text) &&
            text_equal(json_string_value(state), "live"))
            json_string_set(state, "expired");
        if (is_wanted(pass, entry) && !pass->visit(pass->context, entry->row, err))
            return false;
    }
    return true;
}

/* `fields` is the record that begins the row, and `grant` the part of it that is about the grant.
 */
static json_t *new_row(const struct pass *pass, struct record *record, const json_t *grant,
                       const char *id)
{
    static const char *const shared[] = {"task", "reason", "approver"};
    static const char *const of_holder[] = {"user", "uid", "expires_at"};
    const json_t *fields = record_json(record);
    bool is_lease = pass->kind == HISTORY_LEASES;
    /* `grant.add` names whoever added the grant, not whom it is for. */
    const json_t *task = json_object_get(pass->by_task, json_get_string(fields, "task"));
    const json_t *holder = !is_lease && json_object_get(task, "user") ? task : fields;
    AUTO(buf) scope = {0};

    const struct fields terms = fields_of((json_t *)grant);
    buf_add_scope(&scope, &terms);
    json_auto_t *row = json_pack("{s:s, s:s*, s:s, s:s, s:n, s:n, s:i, s:i}", pass->key, id,
                                 "broker", record->broker, "scope", buf_text(&scope), "state",
                                 "live", "ended_at", "end_reason", "uses", 0, "refusals", 0);
    bool ok = copy(row, "template", grant, "template") && copy(row, "secret", grant, "secret") &&
              copy(row, is_lease ? "issued_at" : "granted_at", fields, "time");
    for (size_t i = 0; i < COUNT(shared); i++)
        ok = ok && copy(row, shared[i], fields, shared[i]);
    for (size_t i = 0; i < COUNT(of_holder); i++)
        ok = ok && copy(row, of_holder[i], holder, of_holder[i]);
    if (is_lease)
        ok = ok && copy(row, "grant", fields, "grant") &&
             copy(row, "delivery", fields, "delivery") &&
             json_object_set_new(
                 row, "uses_recorded",
                 json_boolean(!json_is_false(json_object_get(fields, "uses_recorded")))) == 0;
    else
        ok = ok && json_object_set_new(row, "leases", json_integer(0)) == 0;
    return ok && !scope.failed ? MOVE(row) : NULL;
}

static bool asks_about_place(const struct audit_query *filter)
{
    return filter->origin || filter->repo;
}

static bool matches_activity(const struct pass *pass, const struct entry *entry,
                             struct record *record)
{
    struct audit_query wanted = pass->activity;

    /* A record that names no place, such as a result, is about the place of its grant. */
    if (entry->covered && !json_object_get(record_json(record), "origin"))
        wanted.origin = wanted.repo = NULL;
    return audit_query_matches(&wanted, record);
}

static void note_time(const struct pass *pass, struct entry *entry, struct record *record,
                      bool is_activity)
{
    entry->began |=
        audit_query_matches(&(struct audit_query){.until = pass->filter->until}, record);
    entry->active |=
        is_activity &&
        audit_query_matches(&(struct audit_query){.since = pass->filter->since}, record);
}

static bool is_direct(const json_t *grant)
{
    return text_equal(json_get_string(json_object_get(grant, "bound") ?: grant, "delivery"),
                      "direct");
}

static bool admit(struct pass *pass, struct record *record, const json_t *grant, const char *id,
                  struct err *err)
{
    const struct audit_query *f = pass->filter;
    const char *grant_id = pass->kind == HISTORY_GRANTS ? id : json_get_string(grant, "grant");

    if (!id || (f->grant && !text_equal(f->grant, grant_id)) ||
        (f->template && !text_equal(f->template, json_get_string(grant, "template"))) ||
        (f->secret && !text_equal(f->secret, json_get_string(grant, "secret"))))
        return true;
    AUTO(entry) *entry = calloc(1, sizeof *entry);
    if (!entry || !(entry->row = new_row(pass, record, grant, id)) ||
        (is_direct(grant) && !(entry->handed_out = json_object())) ||
        json_object_set_new(pass->open, id, json_integer((intptr_t)entry)) != 0)
        return err_no_memory(err);
    entry->covered = !asks_about_place(f) || json_object_get(pass->covering, grant_id);
    entry->matched = (entry->covered && !f->event && !f->commit && !f->outcome) ||
                     (pass->kind == HISTORY_LEASES && matches_activity(pass, entry, record));
    entry->has_user = audit_query_matches_user(f, record_json(record));
    note_time(pass, entry, record, true);
    struct entry *added = MOVE(entry);
    TAILQ_INSERT_TAIL(&pass->queue, added, link);
    pass->queued++;
    pass->room -= pass->room > 0;
    return true;
}

/* Whether the rows that this record begins belong to this pass. */
static bool takes_rows(struct pass *pass, const struct record *record)
{
    if (record->seq <= pass->cursor)
        return false;
    pass->full |= !pass->room || pass->queued >= QUEUE_MAX;
    if (!pass->full)
        pass->cursor = record->seq;
    return !pass->full;
}

/* The task's entry in `by_task`, or NULL when out of memory. */
static json_t *note_task(struct pass *pass, struct record *record, const char *id)
{
    if (json_object_get(pass->by_task, id))
        return json_object_get(pass->by_task, id);
    const json_t *fields = record->type == EVENT_TASK_CREATE ? record_json(record) : NULL;
    json_t *task = json_pack("{s:O*, s:O*, s:O*, s:[]}", "user", json_object_get(fields, "user"),
                             "uid", json_object_get(fields, "uid"), "expires_at",
                             json_object_get(fields, "expires_at"), "grants");
    return json_object_set_new(pass->by_task, id, task) == 0 ? task : NULL;
}

static bool note_grant(struct pass *pass, struct record *record, const json_t *grant,
                       const char *id, bool as_row, struct err *err)
{
    const char *task = json_get_string(record_json(record), "task");

    if (!task)
        return true;
    json_t *grants = json_object_get(note_task(pass, record, task), "grants");
    if (!id)
        return grants || err_no_memory(err);
    if (json_array_append_new(grants, json_string(id)) != 0 ||
        (place_matches_grant(pass->filter, grant) &&
         json_object_set_new(pass->covering, id, json_true()) != 0))
        return err_no_memory(err);
    return !as_row || admit(pass, record, grant, id, err);
}

/* Whether rows depend on the first record of their task, which may lie before the cursor. */
static bool needs_tasks(enum history_kind kind, const struct audit_query *filter)
{
    return kind == HISTORY_GRANTS || asks_about_place(filter);
}

static bool note_grants(struct pass *pass, struct record *record, struct err *err)
{
    bool as_rows = pass->kind == HISTORY_GRANTS && takes_rows(pass, record);
    json_t *grant;
    size_t i;

    if (!needs_tasks(pass->kind, pass->filter))
        return true;
    const json_t *fields = record_json(record);
    json_array_foreach (json_object_get(fields, "grants"), i, grant)
        if (!note_grant(pass, record, grant, json_get_string(grant, "id"), as_rows, err))
            return false;
    return note_grant(pass, record, fields, json_get_string(fields, "grant"), as_rows, err);
}

static bool set_state(json_t *row, const char *state, const json_t *fields)
{
    return json_string_set(json_object_get(row, "state"), state) == 0 &&
           copy(row, "ended_at", fields, "time") && copy(row, "end_reason", fields, "reason");
}

static void close_if_ended(struct pass *pass, struct entry *entry)
{
    entry->ended = entry->over && !json_object_size(entry->handed_out);
    if (entry->ended)
        json_object_del(pass->open, json_get_string(entry->row, pass->key));
}

static bool end(struct pass *pass, const char *id, const char *state, const json_t *fields)
{
    struct entry *entry = find_open(pass, id);

    if (!entry)
        return true;
    entry->over = true;
    close_if_ended(pass, entry);
    return json_get_string(entry->row, "ended_at") || set_state(entry->row, state, fields);
}

/* Ends what is still open of one task, or with no task of all. */
static bool end_open(struct pass *pass, const char *task, const json_t *fields)
{
    const char *id;
    json_t *address;
    void *next;

    json_object_foreach_safe (pass->open, next, id, address)
        if ((!task || text_equal(task, json_get_string(find_open(pass, id)->row, "task"))) &&
            !end(pass, id, "ended", fields))
            return false;
    return true;
}

/* Only a task's first few live leases get a `revoke` record; its end stands for the rest. */
static bool end_task(struct pass *pass, struct record *record)
{
    const char *task = json_get_string(record_json(record), "task");
    json_t *grant;
    size_t i;

    if (!task)
        return true;
    json_array_foreach (json_object_get(json_object_get(pass->by_task, task), "grants"), i, grant)
        json_object_del(pass->covering, json_string_value(grant));
    json_object_del(pass->by_task, task);
    return end_open(pass, task, record_json(record));
}

/* No task and no lease survives a restore. */
static bool end_all(struct pass *pass, struct record *record)
{
    json_auto_t *fields =
        json_pack("{s:O?, s:s}", "time", json_object_get(record_json(record), "time"), "reason",
                  "the broker was restored from a backup");

    return fields && end_open(pass, NULL, fields);
}

/* The entry that a record is about. Most records are about none, and are never parsed. */
static struct entry *find_subject(const struct pass *pass, struct record *record)
{
    struct reader in = record->bytes, id;
    char text[64];

    (void)snprintf(text, sizeof text, "\"%s\":\"", pass->key);
    while (reader_until(&in, text, &id) && reader_until(&in, "\"", &id))
        if (json_object_getn(pass->open, (const char *)id.at, id.left))
            return find_open(pass, json_get_string(record_json(record), pass->key));
    return NULL;
}

/* A credential that was handed out can outlive its lease: by design, or as its revocation fails. */
static bool follow_credential(struct pass *pass, struct entry *entry, struct record *record)
{
    const char *name = json_get_string(record_json(record), "credential");
    json_t *until = json_object_get(record_json(record), "usable_until");
    json_t *known = json_object_get(entry->handed_out, name);

    if (record->type == EVENT_CREDENTIAL_MINT)
        return json_object_set(entry->handed_out, name, until ?: json_null()) == 0;
    if (!known || record->type == EVENT_CREDENTIAL_FAIL)
        return true;
    /* An expiry may be recorded long after it, if the broker was stopped. */
    if (!until && record->type == EVENT_CREDENTIAL_EXPIRE && json_is_string(known))
        until = known;
    if (!extend_use(entry->row, until ?: json_object_get(record_json(record), "time")))
        return false;
    json_object_del(entry->handed_out, name);
    close_if_ended(pass, entry);
    return true;
}

/* Where each use needs approval, a lease can have several approvers. */
static bool add_approver(json_t *row, const char *name)
{
    const char *known = json_get_string(row, "approver");
    struct reader names = reader_of_text(known), one;

    while (name && reader_field(&names, ',', &one))
        if (reader_is(reader_trim(one), name))
            return true;
    return !name ||
           json_object_set_new(row, "approver",
                               json_sprintf("%s%s%s", known ?: "", known ? ", " : "", name)) == 0;
}

static bool update(struct pass *pass, struct record *record)
{
    struct entry *entry =
        record->type == EVENT_RESULT && !pass->filter->outcome && !pass->filter->event
            ? NULL
            : find_subject(pass, record);

    if (!entry || record_fields(record)->is_outsider)
        return true;
    const json_t *fields = record_json(record);
    json_t *row = entry->row;
    note_time(pass, entry, record,
              record->type == EVENT_USE || record->type == EVENT_ISSUE ||
                  record->type == EVENT_DENY);
    entry->matched = entry->matched || matches_activity(pass, entry, record);
    entry->has_user = entry->has_user || audit_query_matches_user(pass->filter, fields);
    count(row, "uses", record->type == EVENT_USE);
    count(row, "leases", record->type == EVENT_ISSUE);
    count(row, "refusals", record->type == EVENT_DENY ? json_get_integer(fields, "count") ?: 1 : 0);
    if (json_get_string(fields, "approver"))
        return add_approver(row, json_get_string(fields, "approver"));
    if (entry->handed_out && json_get_string(fields, "credential"))
        return follow_credential(pass, entry, record);
    if (pass->kind == HISTORY_LEASES &&
        (record->type == EVENT_REVOKE || record->type == EVENT_EXPIRE))
        return end(pass, json_get_string(fields, "lease"),
                   record->type == EVENT_REVOKE ? "revoked" : "expired", fields);
    if (record->type == EVENT_APPROVAL_ALLOW)
        return add_approver(row, json_get_string(fields, "user"));
    if (pass->kind == HISTORY_GRANTS && record->type == EVENT_GRANT_REVOKE)
        return set_state(row, "suspended", fields);
    return record->type != EVENT_GRANT_RESUME || set_state(row, "live", NULL);
}

static bool take_record(void *context, struct record *record, struct err *err)
{
    struct pass *pass = context;
    bool ok = true;

    if (record->type == EVENT_TASK_CREATE || record->type == EVENT_GRANT_ADD)
        ok = note_grants(pass, record, err);
    else if (pass->kind == HISTORY_LEASES && record->type == EVENT_ISSUE)
        ok = !takes_rows(pass, record) || !record_json(record) ||
             admit(pass, record, record_json(record), json_get_string(record_json(record), "lease"),
                   err);
    else if (record->type == EVENT_TASK_END)
        ok = end_task(pass, record) || err_no_memory(err);
    else if (record->type == EVENT_BROKER_RESTORE)
        ok = end_all(pass, record) || err_no_memory(err);
    else
        ok = update(pass, record) || err_no_memory(err);
    if (!ok || !emit(pass, false, err))
        return false;
    record->stop = pass->full && !pass->queued;
    return true;
}

struct question {
    struct source *source;
    enum history_kind kind;
    const struct audit_query *filter;
    history_visit *visit;
    void *context;
};

static bool run_pass(const struct question *q, const char *broker, struct history_page *page,
                     struct err *err)
{
    const struct audit_query *f = q->filter;
    const struct audit_query wanted = {.task = f->task,
                                       .lease = f->lease,
                                       .broker = broker,
                                       .through = f->through,
                                       .after = needs_tasks(q->kind, f) ? 0 : page->next};
    AUTO(pass) pass = {.kind = q->kind,
                       .key = q->kind == HISTORY_LEASES ? "lease" : "grant",
                       .filter = f,
                       .activity = {.origin = f->origin,
                                    .repo = f->repo,
                                    .event = f->event,
                                    .commit = f->commit,
                                    .outcome = f->outcome},
                       .visit = q->visit,
                       .context = q->context,
                       .now = time_format(clock_wall()),
                       .room = page->limit,
                       .cursor = page->next,
                       .open = json_object(),
                       .by_task = json_object(),
                       .covering = json_object()};

    TAILQ_INIT(&pass.queue);
    if (!source_read(q->source, &wanted, take_record, &pass, err) || !emit(&pass, true, err))
        return false;
    page->next = pass.cursor;
    page->more = pass.full;
    return true;
}

bool audit_history(struct source *source, enum history_kind kind, const struct audit_query *filter,
                   struct history_page *page, history_visit *visit, void *context, struct err *err)
{
    const struct question question = {source, kind, filter, visit, context};
    json_auto_t *brokers = NULL;

    if (kind == HISTORY_GRANTS && filter->lease)
        return err_set(err, ERR_USAGE, "filter by grant or task instead",
                       "the history of grants cannot be filtered by lease");
    if (page) {
        page->next = filter->after;
        return run_pass(&question, filter->broker, page, err);
    }
    if (!source_brokers(source, filter->broker, &brokers, err))
        return false;
    for (size_t i = 0; i < json_array_size(brokers); i++)
        for (struct history_page all = {SIZE_MAX, filter->after, true}; all.more;)
            if (!run_pass(&question, json_string_value(json_array_get(brokers, i)), &all, err))
                return false;
    return true;
}
