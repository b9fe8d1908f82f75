#include "broker/keeper/unfinished.h"

#include "broker/audit/record.h"
#include "broker/keeper/keeper.h"
#include "store/record_search.h"

#include <stdlib.h>
#include <sys/param.h>

#define ROW_NAME "unfinished"

enum {
    SAVE_EVERY_RECORDS = 1024,
    /* The row grows with the open uses, so with many it is saved less often. */
    RECORDS_PER_OPEN_USE = 4,
    SEARCH_STEP = 256,
};

/* False only when out of memory. */
typedef bool line_visit(void *context, struct record *record);

static bool read_records(struct store *store, int64_t after, int64_t through, line_visit *visit,
                         void *context, struct err *err)
{
    struct audit_range range = {.after = after, .through = through};

    for (bool more = after < through; more;) {
        AUTO(buf) page = {0};
        struct reader line;

        if (!audit_page(store, &range, &page, &more, err)) {
            if (err->code != ERR_DAMAGED)
                return false;
            /* A damaged page must not keep the broker from starting, and so from ending access. */
            more = ++range.after < through;
        }
        for (struct reader in = reader_of(page.data, page.len); reader_field(&in, '\n', &line);) {
            AUTO(record) record = record_of(line);

            if (record.readable && !visit(context, &record))
                return err_no_memory(err);
        }
    }
    return true;
}

static enum run_phase phase_after(const struct record *record, enum run_phase before)
{
    /* Only a running broker archives, and the archive may have taken the record of its start. */
    if (record_is(record, "broker.start") || record_is(record, "broker.archive"))
        return RUN_GOING;
    if (record_is(record, "broker.stop"))
        return RUN_STOPPED;
    return record_is(record, "broker.restore") ? RUN_RESTORED : before;
}

/* A record of `event` about the same task, grant and lease as `fields`. */
static json_t *sequel(const char *event, const json_t *fields)
{
    static const char *const keys[] = {"task",     "uid",    "user", "grant",
                                       "template", "secret", "lease"};
    json_auto_t *out = json_pack("{s:s}", "event", event);

    for (size_t i = 0; i < COUNT(keys); i++)
        if (json_object_get(fields, keys[i]) &&
            json_object_set(out, keys[i], json_object_get(fields, keys[i])) != 0)
            return NULL;
    return MOVE(out);
}

static json_t *unknown_result(struct record *use)
{
    const json_t *fields = record_json(use), *ref;
    json_auto_t *verdicts = json_array();
    size_t i;

    json_array_foreach (json_object_get(json_object_get(fields, "action"), "refs"), i, ref)
        if (json_array_append_new(verdicts,
                                  json_pack("{s:O, s:s}", "ref", json_object_get(ref, "ref"),
                                            "verdict", "unknown")) != 0)
            return NULL;
    return json_join(sequel("result", fields),
                     json_pack("{s:I, s:O*}", "use", (json_int_t)use->seq, "refs",
                               json_array_size(verdicts) ? verdicts : NULL));
}

static bool note_approval(struct unfinished *state, struct record *record)
{
    const json_t *fields = record_json(record);
    const char *id = json_get_string(fields, "approval");

    if (id && record_is(record, "approval.request"))
        return json_object_set_new(state->approvals, id,
                                   json_join(sequel("approval.cancel", fields),
                                             json_pack("{s:s}", "approval", id))) == 0;
    json_object_del(state->approvals, id);
    return true;
}

/* Every record passes here, so uses and results are not parsed: a use is only noted, as null. */
static bool note_record(void *context, struct record *record)
{
    struct unfinished *state = context;
    struct reader in = record->bytes, event = record->event, before;

    /* What closed them may be among the records that are gone. */
    if (record->seq != state->seq + 1) {
        json_object_clear(state->uses);
        json_object_clear(state->approvals);
    }
    state->seq = record->seq;
    if (record_is(record, "use"))
        return json_object_set_new_nocheck(state->uses, seq_text(record->seq).text, json_null()) ==
               0;
    if (record_is(record, "result") && reader_until(&in, ",\"use\":", &before)) {
        struct reader use = reader_span(&in, "0123456789");
        json_object_deln(state->uses, (const char *)use.at, use.left);
    }
    state->phase = phase_after(record, state->phase);
    return !reader_skip(&event, "approval.") || note_approval(state, record);
}

static bool fill_in_use(void *uses, struct record *use)
{
    const struct short_text key = seq_text(use->seq);

    return !record_json(use) || json_object_set_new(uses, key.text, unknown_result(use)) == 0;
}

static bool catch_up(struct keeper *keeper, int64_t through, struct err *err)
{
    struct unfinished *state = &keeper->unfinished;
    const char *key;
    json_t *result;

    if (!read_records(keeper->store, state->seq, through, note_record, state, err))
        return false;
    json_object_foreach (state->uses, key, result) {
        const int64_t seq = strtoll(key, NULL, 10);

        if (json_is_null(result) &&
            !read_records(keeper->store, seq - 1, seq, fill_in_use, state->uses, err))
            return false;
    }
    return true;
}

static json_t *row_of(const struct unfinished *state)
{
    return json_pack("{s:I, s:i, s:o, s:o}", "seq", (json_int_t)state->seq, "phase", state->phase,
                     "uses", json_copy(state->uses), "approvals", json_copy(state->approvals));
}

static bool keep_row(struct keeper *keeper, struct err *err)
{
    if (!catch_up(keeper, keeper->journal.durable_seq, err))
        return false;
    json_t *row = row_of(&keeper->unfinished);
    if (!row)
        return err_no_memory(err);
    journal_keep_row(keeper, VAULT_BROKER, ROW_NAME, row);
    return true;
}

static void committed(struct waiter *waiter, const struct err *failure)
{
    struct keeper *keeper = OWNER(waiter, keeper, unfinished.next_commit);
    const struct unfinished *state = &keeper->unfinished;
    const int64_t due =
        SAVE_EVERY_RECORDS + RECORDS_PER_OPEN_USE * (int64_t)json_object_size(state->uses);
    struct err err;

    /* An older row only makes the next start read more. */
    if (!failure && keeper->journal.durable_seq - state->seq >= due && !keep_row(keeper, &err))
        log_error("store.read", &err);
    waiter_add(&keeper->journal.observers, waiter, committed);
}

static bool put_row(struct store *store, void *context, struct err *err)
{
    json_auto_t *row = row_of(context);

    return (row || err_no_memory(err)) && vault_put(store, VAULT_BROKER, ROW_NAME, row, err);
}

bool unfinished_save(struct keeper *keeper, struct err *err)
{
    /* Keeping it too replaces an older row that may wait for room. */
    return keep_row(keeper, err) && journal_make_room(keeper, put_row, &keeper->unfinished, err);
}

static bool note_run(void *seq, struct record *record)
{
    if (record_is(record, "broker.start") || record_is(record, "broker.stop"))
        *(int64_t *)seq = record->seq;
    return true;
}

/* For a store without the row: the record before its newest start or stop, or 0. */
static bool find_last_run(struct store *store, int64_t *out, struct err *err)
{
    int64_t found = 0;

    for (int64_t end = audit_last_seq(store); end > 0 && !found; end -= SEARCH_STEP)
        if (!read_records(store, MAX(0, end - SEARCH_STEP), end, note_run, &found, err))
            return false;
    *out = MAX(0, found - 1);
    return true;
}

bool unfinished_load(struct keeper *keeper, struct err *err)
{
    struct unfinished *state = &keeper->unfinished;
    const int64_t last = audit_last_seq(keeper->store);
    json_auto_t *rows = NULL;

    if (!vault_load(keeper->store, VAULT_BROKER, &rows, err))
        return false;
    const json_t *row = json_object_get(rows, ROW_NAME);
    /* A salvage may have begun a new chain, which the row is not about. */
    if (json_get_integer(row, "seq") > last)
        row = NULL;
    state->seq = json_get_integer(row, "seq");
    state->phase = (enum run_phase)json_get_integer(row, "phase");
    state->uses = json_incref(json_object_get(row, "uses")) ?: json_object();
    state->approvals = json_incref(json_object_get(row, "approvals")) ?: json_object();
    if (!state->uses || !state->approvals)
        return err_no_memory(err);
    waiter_add(&keeper->journal.observers, &state->next_commit, committed);
    return (row || find_last_run(keeper->store, &state->seq, err)) && catch_up(keeper, last, err) &&
           keep_row(keeper, err);
}

static bool note_time(void *crash, struct record *last)
{
    return json_object_set_new(crash, "last_time", json_bytes(last->time)) == 0;
}

static bool note_upgrade(void *last, struct record *record)
{
    if (record_is(record, "broker.upgrade"))
        *(int64_t *)last = record->seq - 1;
    return true;
}

static bool record_crash(struct keeper *keeper, struct err *err)
{
    const struct unfinished *state = &keeper->unfinished;
    int64_t last = state->seq;

    /* Opening an older store has just added that record and its checkpoint. */
    if (!read_records(keeper->store, last - 2, last - 1, note_upgrade, &last, err))
        return false;
    json_auto_t *crash =
        json_pack("{s:s, s:s, s:I, s:I}", "event", "broker.crash", "reason",
                  "the broker ended without recording a stop", "last_seq", (json_int_t)last,
                  "open_uses", (json_int_t)json_object_size(state->uses));

    if (!read_records(keeper->store, last - 1, last, note_time, crash, err))
        return false;
    json_t *line = json_copy(crash);
    json_object_del(line, "event");
    log_event(LOG_LEVEL_WARNING, "broker.crash", line);
    journal_keep(keeper, MOVE(crash));
    return true;
}

/* They stay open here until their records are read back, like any others. */
static void close_each(struct keeper *keeper, json_t *records, const char *key, const char *why)
{
    const char *id;
    json_t *record;

    json_object_foreach (records, id, record)
        if (json_is_object(record))
            journal_keep(keeper, json_join(json_copy(record), json_pack("{s:s}", key, why)));
}

bool unfinished_close(struct keeper *keeper, struct err *err)
{
    const struct unfinished *state = &keeper->unfinished;
    const char *why = state->phase == RUN_GOING      ? "the broker crashed"
                      : state->phase == RUN_RESTORED ? "the broker was restored from a backup"
                                                     : "the broker stopped";

    if (state->phase == RUN_GOING && !record_crash(keeper, err))
        return false;
    close_each(keeper, state->uses, "error", why);
    close_each(keeper, state->approvals, "reason", why);
    return true;
}
