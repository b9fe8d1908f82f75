/* A record in a few words, for the table, the CSV and the report. */
#include "broker/audit/record.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

static void add_space(struct buf *out)
{
    if (out->len && out->data[out->len - 1] != ' ')
        buf_add_char(out, ' ');
}

static void add_scalar(struct buf *out, const json_t *value)
{
    if (json_is_string(value))
        buf_add_text(out, json_string_value(value));
    else
        buf_add_json(out, value);
}

/* A list is joined with commas. */
static void add_value(struct buf *out, const json_t *value)
{
    if (!json_is_array(value))
        add_scalar(out, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        buf_add_text(out, i ? "," : "");
        add_scalar(out, json_array_get(value, i));
    }
}

/* Adds nothing if the member is missing. */
static void add_member(struct buf *out, const char *before, const json_t *object, const char *key,
                       const char *after)
{
    const json_t *value = json_object_get(object, key);

    if (!value || json_is_null(value))
        return;
    add_space(out);
    buf_add_text(out, before);
    add_value(out, value);
    buf_add_text(out, after);
}

static void add_word(struct buf *out, const json_t *object, const char *key)
{
    add_member(out, "", object, key, "");
}

void buf_add_scope(struct buf *out, const json_t *fields)
{
    const char *name, *separator = ":";
    json_t *value;

    add_word(out, fields, "template");
    json_object_foreach (json_object_get(fields, "params"), name, value) {
        buf_printf(out, "%s%s=", separator, name);
        add_scalar(out, value);
        separator = ",";
    }
}

enum { REFS_SHOWN = 1000 }; /* a mirror's push would otherwise make a line of megabytes */

static void add_git(struct buf *out, const json_t *action)
{
    const json_t *refs = json_object_get(action, "refs");

    add_word(out, action, "op");
    add_word(out, action, "repo");
    if (json_get_bool(action, "lfs"))
        buf_add_text(out, " (LFS)");
    else if (!refs && text_equal(json_get_string(action, "method"), "GET"))
        buf_add_text(out, " (list refs)");
    for (size_t i = 0; i < json_array_size(refs) && i < REFS_SHOWN; i++) {
        const json_t *ref = json_array_get(refs, i);
        const char *old = json_get_string(ref, "old"), *new = json_get_string(ref, "new");

        add_word(out, ref, "ref");
        if (old && new)
            buf_printf(out, " %.10s..%.10s", old, new);
    }
    if (json_array_size(refs) > REFS_SHOWN)
        buf_printf(out, " and %zu more (see --json)", json_array_size(refs) - REFS_SHOWN);
}

void buf_add_request(struct buf *out, const json_t *fields)
{
    const json_t *action = json_object_get(fields, "action") ?: json_object_get(fields, "request");
    const char *type = json_get_string(action, "type");
    json_t *item;
    size_t i;

    if (text_equal(type, "git")) {
        add_git(out, action);
    } else if (text_equal(type, "graphql")) {
        json_array_foreach (json_object_get(action, "operations"), i, item) {
            add_word(out, item, "op");
            add_word(out, item, "fields");
        }
    } else if (json_get_string(action, "operation")) {
        add_word(out, action, "service");
        add_word(out, action, "operation");
        json_array_foreach (json_object_get(action, "objects"), i, item) {
            add_member(out, "s3://", item, "bucket", "/");
            buf_add_text(out, json_get_string(item, "key") ?: "");
        }
    } else {
        add_word(out, action, "method");
        add_word(out, action, "path");
        add_member(out, "to ", action, "destination", "");
        add_member(out, "naming ", action, "claimed_operation", "");
    }
    add_member(out, action ? "on " : "", fields, "origin", "");
}

static void describe_use(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "lease");
    buf_add_request(out, fields);
    add_member(out, "approved by ", fields, "approver", "");
}

static void describe_deny(struct buf *out, const json_t *fields)
{
    add_member(out, "", fields, "count", " times");
    buf_add_request(out, fields);
    add_member(out, "[", fields, "code", "]");
    add_word(out, fields, "reason");
}

static void describe_result(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "lease");
    add_member(out, "status ", fields, "status", "");
    add_member(out, "for record ", fields, "use", ",");
    add_member(out, "", fields, "bytes_up", " B up,");
    add_member(out, "", fields, "bytes_down", " B down,");
    add_member(out, "", fields, "duration_ms", " ms");
    add_member(out, "(", fields, "error", ")");
}

static void describe_issue(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "lease");
    buf_add_scope(out, fields);
    add_member(out, "until ", fields, "expires_at", "");
    if (text_equal(json_get_string(fields, "delivery"), "direct"))
        buf_add_text(out, " (direct)");
    add_member(out, "approved by ", fields, "approver", "");
    add_member(out, "reason: ", fields, "reason", "");
}

static void describe_ending(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "lease");
    add_word(out, fields, "reason");
}

static void describe_task_create(struct buf *out, const json_t *fields)
{
    json_t *grant;
    size_t i;

    add_word(out, fields, "name");
    add_member(out, "by ", fields, "user", "");
    add_member(out, "under ", fields, "parent", "");
    json_array_foreach (json_object_get(fields, "grants"), i, grant)
        add_member(out, i ? "and " : "with ", grant, "grant", "");
    add_member(out, "until ", fields, "expires_at", "");
}

static void describe_task_end(struct buf *out, const json_t *fields)
{
    add_member(out, "", fields, "reason", ":");
    add_member(out, "leases ", fields, "leases", ",");
    add_member(out, "uses ", fields, "uses", ",");
    add_member(out, "refusals ", fields, "refusals", "");
}

static void describe_approval(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "approval");
    buf_add_scope(out, fields);
    buf_add_request(out, fields);
    add_member(out, "by ", fields, "user", "");
    add_member(out, "reason: ", fields, "reason", "");
}

/* Any other event, one from a later version included, shows its short members. */
static void describe_members(struct buf *out, json_t *fields)
{
    static const char left_out[] =
        " v seq prev time event task uid signature public_key digest sha256 last_hash ";
    const char *key;
    json_t *value;

    json_object_foreach (fields, key, value) {
        AUTO_FREE char *word = text_format(" %s ", key);

        if (!word || strstr(left_out, word) || json_is_object(value) || json_is_null(value))
            continue;
        add_space(out);
        buf_printf(out, "%s=", key);
        add_value(out, value);
    }
}

void record_describe(struct record *record, struct buf *out)
{
    static const struct {
        const char *event;
        void (*describe)(struct buf *out, const json_t *fields);
    } rows[] = {
        {"use", describe_use},
        {"result", describe_result},
        {"issue", describe_issue},
        {"deny", describe_deny},
        {"revoke", describe_ending},
        {"expire", describe_ending},
        {"task.create", describe_task_create},
        {"task.end", describe_task_end},
        {"approval.request", describe_approval},
        {"approval.allow", describe_approval},
        {"approval.deny", describe_approval},
    };
    json_t *fields = record_json(record);

    if (!fields) {
        buf_add_text(out, "(damaged: not JSON)");
        return;
    }
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (record_is(record, rows[i].event)) {
            rows[i].describe(out, fields);
            return;
        }
    }
    describe_members(out, fields);
}
