/* `audit log` and `audit history`. Both stream, so their tables have columns of a fixed width. */
#include "broker/cli/audit_cli.h"

#include "base/text.h"
#include "broker/audit/describe.h"
#include "broker/audit/escape.h"
#include "broker/audit/family.h"
#include "broker/audit/history.h"
#include "broker/audit/push.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV };

struct field {
    const char *key;   /* also its title in CSV; NULL ends a list */
    const char *title; /* in the table; NULL for a field that only CSV has */
    size_t width;
};

static const struct field log_fields[] = {
    {"broker", "BROKER", 16},
    {"seq", "SEQ", 6},
    {"time", "TIME (UTC)", 19},
    {"task", "TASK", 16},
    {"event", "EVENT", 16},
    {"outcome"},
    {"user"},
    {"approver"},
    {"lease"},
    {"grant"},
    {"template"},
    {"secret"},
    {"origin"},
    {"repo"},
    {"commits"},
    {"detail", "DETAIL"},
    {0},
};

static const struct field lease_fields[] = {
    {"broker", "BROKER", 16},
    {"lease", "LEASE", 8},
    {"issued_at", "ISSUED (UTC)", 19},
    {"task", "TASK", 16},
    {"user", "USER", 8},
    {"approver", "APPROVER", 8},
    {"uses", "USES", 4},
    {"state", "STATE", 7},
    {"scope", "SCOPE", 32},
    {"reason", "WHY"},
    {"grant"},
    {"template"},
    {"secret"},
    {"delivery"},
    {"uses_recorded"},
    {"refusals"},
    {"expires_at"},
    {"ended_at"},
    {"end_reason"},
    {"usable_until"},
    {0},
};

static const struct field grant_fields[] = {
    {"broker", "BROKER", 16},
    {"grant"},
    {"granted_at", "FROM (UTC)", 19},
    {"ended_at", "TO", 19},
    {"task", "TASK", 16},
    {"user", "USER", 8},
    {"approver", "APPROVER", 8},
    {"uses", "USES", 4},
    {"state", "STATE", 9},
    {"scope", "SCOPE"},
    {"reason"},
    {"template"},
    {"secret"},
    {"leases"},
    {"refusals"},
    {"expires_at"},
    {"end_reason"},
    {"usable_until"},
    {0},
};

struct listing {
    enum format format;
    const struct field *fields;
    bool with_broker;
    int64_t rows;
    struct buf line, cell;
};

static void listing_drop(struct listing *listing)
{
    buf_drop(&listing->line);
    buf_drop(&listing->cell);
}

static bool choose_format(const struct args *args, enum format *out, struct err *err)
{
    if (args_has(args, "json") && args_has(args, "csv"))
        return err_set(err, ERR_USAGE, "give one of them", "--json and --csv are both given");
    *out = args_has(args, "json") ? FORMAT_JSON : args_has(args, "csv") ? FORMAT_CSV : FORMAT_TABLE;
    return true;
}

static void add_table_cell(struct buf *line, const struct field *field, const char *text)
{
    bool is_time = text_equal(field->key, "time") || strstr(field->key, "_at");
    size_t start = line->len;
    struct short_text time;

    if (is_time && strlen(text) == RECORD_TIME_LEN) {
        (void)snprintf(time.text, sizeof time.text, "%.10s %.8s", text, text + sizeof "2030-01-01");
        text = time.text;
    }
    buf_add_printable(line, *text ? text : "-");
    while (field->width && line->len < start + field->width && !line->failed)
        buf_add_char(line, ' ');
}

static const char *cell_text(struct listing *listing, const json_t *row, const struct field *field)
{
    const json_t *value = json_object_get(row, field->key);

    if (!row)
        return listing->format == FORMAT_CSV ? field->key : field->title;
    if (!value || json_is_null(value) || json_is_string(value))
        return json_string_value(value) ?: "";
    buf_truncate(&listing->cell, 0);
    buf_add_json(&listing->cell, value);
    /* Uses that bypass the socket are not recorded, so the count is only a floor. */
    if (listing->format == FORMAT_TABLE && text_equal(field->key, "uses") &&
        json_is_false(json_object_get(row, "uses_recorded")))
        buf_add_char(&listing->cell, '+');
    return buf_text(&listing->cell);
}

/* With no row, the titles. */
static bool print_fields(struct listing *listing, const json_t *row, struct err *err)
{
    bool is_csv = listing->format == FORMAT_CSV;
    const char *separator = "";

    for (const struct field *field = listing->fields + !listing->with_broker; field->key; field++) {
        if (!is_csv && !field->title)
            continue;
        buf_add_text(&listing->line, separator);
        separator = is_csv ? "," : "  ";
        if (is_csv)
            buf_add_csv(&listing->line, cell_text(listing, row, field));
        else
            add_table_cell(&listing->line, field, cell_text(listing, row, field));
    }
    buf_add_text(&listing->line, is_csv ? "\r\n" : "\n");
    return buf_check(&listing->cell, err) && print_bytes(&listing->line, err);
}

static bool listing_start(struct listing *listing, const struct args *args,
                          const struct source *source, struct err *err)
{
    listing->with_broker = source->is_fleet;
    return choose_format(args, &listing->format, err) &&
           (listing->format != FORMAT_CSV || print_fields(listing, NULL, err));
}

static bool print_json_line(struct listing *listing, struct reader json, struct err *err)
{
    listing->rows++;
    buf_add_ascii_json(&listing->line, json, false);
    buf_add_char(&listing->line, '\n');
    return print_bytes(&listing->line, err);
}

static bool print_row(void *context, json_t *row, struct err *err)
{
    struct listing *listing = context;

    if (listing->format == FORMAT_JSON) {
        buf_truncate(&listing->cell, 0);
        buf_add_json(&listing->cell, row);
        return buf_check(&listing->cell, err) &&
               print_json_line(listing, reader_of(listing->cell.data, listing->cell.len), err);
    }
    if (listing->rows++ == 0 && listing->format == FORMAT_TABLE &&
        !print_fields(listing, NULL, err))
        return false;
    return print_fields(listing, row, err);
}

/* The record's members, and those that the table and CSV derive from it. */
static json_t *flatten(struct record *record)
{
    const json_t *action = json_object_get(record_json(record), "action");
    AUTO(buf) detail = {0};
    AUTO(buf) commits = {0};
    json_t *ref;
    size_t i;

    record_describe(record, &detail);
    json_array_foreach (json_object_get(action, "refs"), i, ref)
        buf_printf(&commits, "%s%s", i ? " " : "", json_get_string(ref, "new") ?: "");
    json_auto_t *row = json_pack("{s:I, s:s*, s:s?, s:s?, s:o, s:o}", "seq",
                                 (json_int_t)record->seq, "broker", record->broker, "outcome",
                                 record_outcome(record), "repo", json_get_string(action, "repo"),
                                 "commits", json_string_nocheck(buf_text(&commits)), "detail",
                                 json_string_nocheck(buf_text(&detail)));
    if (detail.failed || commits.failed ||
        (record_json(record) && json_object_update_missing(row, record_json(record)) != 0))
        return NULL;
    return MOVE(row);
}

static bool print_record(struct listing *listing, struct record *record, struct err *err)
{
    if (listing->format == FORMAT_JSON && !record->broker)
        return print_json_line(listing, record->bytes, err);
    bool as_is = listing->format == FORMAT_JSON && record_json(record);
    json_auto_t *row = as_is ? json_incref(record_json(record)) : flatten(record);
    if (!row || (as_is && json_object_set_new(row, "broker", json_text(record->broker)) != 0))
        return err_no_memory(err);
    return print_row(listing, row, err);
}

struct log {
    struct listing listing;
    json_t *family;          /* NULL unless subtasks count too */
    struct audit_query rest; /* the terms that apply within the family */
    json_t *open_pushes;
};

static void log_drop(struct log *log)
{
    listing_drop(&log->listing);
    json_decref(log->family);
    json_decref(log->open_pushes);
}

static bool visit_record(void *context, struct record *record, struct err *err)
{
    struct log *log = context;
    bool inside = true;

    if (!push_follow(log->open_pushes, record, err) ||
        (log->family && !family_follow(log->family, record, &inside, err)))
        return false;
    if (log->family && !(inside && audit_query_matches(&log->rest, record)))
        return true;
    return print_record(&log->listing, record, err);
}

struct start {
    int64_t seq;
    struct buf broker;
};

static bool note_start(void *context, struct record *record, struct err *err)
{
    struct start *start = context;

    start->seq = record->seq;
    buf_add_text(&start->broker, record->broker ?: "");
    record->stop = true;
    return buf_check(&start->broker, err);
}

/* Subtasks are known only by their own first records, so all from the task's start is read. */
static bool widen_to_family(struct log *log, struct source *source, struct audit_query *filter,
                            struct start *start, struct err *err)
{
    const struct audit_query own = {.task = filter->task, .broker = filter->broker};

    if (!filter->task)
        return err_set(err, ERR_USAGE, "add --task ID", "--subtasks needs a task");
    log->family = json_pack("{s:b}", filter->task, true);
    if (!log->family)
        return err_no_memory(err);
    if (!source_read(source, &own, note_start, start, err))
        return false;
    log->rest = *filter;
    log->rest.task = NULL;
    *filter =
        (struct audit_query){.broker = start->broker.len ? start->broker.data : filter->broker,
                             .after = filter->after >= start->seq ? filter->after : start->seq - 1,
                             .through = filter->through};
    return true;
}

static bool note_creation(void *found, struct record *record, struct err *err)
{
    (void)err;
    *(bool *)found = record->type == EVENT_TASK_CREATE;
    record->stop = true;
    return true;
}

/* An answer that may lack archived records must say so. `task` is the one that it is about. */
static bool note_archived(const struct args *args, struct source *source, const char *task,
                          struct err *err)
{
    bool has_all_of_task = false;
    int64_t first = 0;

    if (source->is_fleet)
        return true;
    if (!source_first(source, &first, err) ||
        (first > 1 && task &&
         !source_read(source, &(struct audit_query){.task = task}, note_creation, &has_all_of_task,
                      err)))
        return false;
    if (first > 1 && !has_all_of_task)
        print_message(
            "Records before %" PRId64 " are not included. If they were archived, add %s.", first,
            source->is_export || args_has(args, "archived") ? "--archive FILE" : "--archived");
    return true;
}

/* A broker that is down at the start is waited for, like one that goes down later. */
static bool await_broker(const struct args *args, struct err *err)
{
    struct follower follower = {0};

    for (;;) {
        AUTO(source) *source = NULL;
        int64_t first = 0;

        if (cli_audit_source(args, &source, err) && source_first(source, &first, err))
            return true;
        if (!follower_wait(&follower, err))
            return false;
    }
}

/* An archive may take records away before a follower has come to them. `seen` is the newest
 * record at the start of the last whole round, or 0. */
static bool read_round(struct source *source, const struct audit_query *filter, struct log *log,
                       int64_t *seen, struct err *err)
{
    json_auto_t *heads = NULL;

    if (!source->is_fleet && !source->is_export && !source_heads(source, &heads, err))
        return false;
    const int64_t first = json_get_integer(json_array_get(heads, 0), "first");
    if (*seen && first > *seen + 1) {
        print_message("Records %" PRId64 " to %" PRId64 " were archived meanwhile, and may be "
                      "missing here; see `chit audit log --archived --after %" PRId64 "`.",
                      *seen + 1, first - 1, *seen);
        *seen = first - 1;
    }
    if (!source_read_new(source, filter, visit_record, log, err))
        return false;
    *seen = json_get_integer(json_array_get(heads, 0), "last");
    return true;
}

static bool follow(struct source *source, const struct audit_query *filter, struct log *log,
                   struct err *err)
{
    struct follower follower = {0};

    for (int64_t seen = 0;;) {
        bool ok = read_round(source, filter, log, &seen, err);

        if (fflush(stdout) != 0)
            return output_failed(err);
        if (!follower_wait(&follower, ok ? NULL : err))
            return false;
    }
}

static bool read_log(const struct args *args, struct source *source, struct audit_query filter,
                     struct start *start, struct err *err)
{
    AUTO(log) log = {.listing.fields = log_fields, .open_pushes = json_object()};
    const char *task = filter.task;

    if ((args_has(args, "subtasks") || args_has(args, "last")) &&
        !widen_to_family(&log, source, &filter, start, err))
        return false;
    if (!note_archived(args, source, task, err) || !listing_start(&log.listing, args, source, err))
        return false;
    if (args_has(args, "follow"))
        return follow(source, &filter, &log, err);
    if (!source_read(source, &filter, visit_record, &log, err) ||
        !source_check_unmoved(source, err))
        return false;
    if (!log.listing.rows && log.listing.format == FORMAT_TABLE)
        print_message("No record matches.");
    return true;
}

bool run_audit_log(struct args *args, struct err *err)
{
    AUTO(source) *source = NULL;
    AUTO(audit_query) *filter = NULL;
    struct start start = {0};
    const bool follows_broker = args_has(args, "follow") && !args_has(args, "from");
    bool ok = (!follows_broker || await_broker(args, err)) &&
              cli_audit_source(args, &source, err) &&
              cli_audit_filter(args, source, &filter, err) &&
              audit_query_fits_records(filter, err) && read_log(args, source, *filter, &start, err);

    buf_drop(&start.broker);
    return ok;
}

bool run_audit_history(struct args *args, struct err *err)
{
    bool of_grants = args_has(args, "grants");
    AUTO(listing) listing = {.fields = of_grants ? grant_fields : lease_fields};
    AUTO(source) *source = NULL;
    AUTO(audit_query) *filter = NULL;

    if (!cli_audit_source(args, &source, err) || !cli_audit_filter(args, source, &filter, err) ||
        !note_archived(args, source, filter->task, err) ||
        !listing_start(&listing, args, source, err) ||
        !audit_history(source, of_grants ? HISTORY_GRANTS : HISTORY_LEASES, filter, NULL, print_row,
                       &listing, err) ||
        !source_check_unmoved(source, err))
        return false;
    if (!listing.rows && listing.format == FORMAT_TABLE)
        print_message("No %s matches.", of_grants ? "grant" : "lease");
    return true;
}
