/* A record in a few words, for the table, the CSV and the report. */
#include "broker/audit/record.h"

#include "base/text.h"
#include "broker/audit/push.h"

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
    add_word(out, action, "operation");
    for (size_t i = 0; i < json_array_size(refs) && i < REFS_SHOWN; i++) {
        const json_t *ref = json_array_get(refs, i);
        const char *old = json_get_string(ref, "old"), *new = json_get_string(ref, "new");

        add_word(out, ref, "ref");
        if (ref_is_delete(ref))
            buf_printf(out, " delete (claimed to be at %.10s)", old ?: "");
        else if (old && new)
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
    if (json_array_size(json_object_get(json_object_get(fields, "action"), "refs")))
        buf_add_text(out, " (asked for; its result has the verdict)");
    add_member(out, "continues record ", fields, "continues", "");
    add_member(out, "approved by ", fields, "approver", "");
}

static void describe_deny(struct buf *out, const json_t *fields)
{
    add_member(out, "", fields, "count", " times");
    add_member(out, "by another user, uid ", fields, "peer_uid", ":");
    buf_add_request(out, fields);
    add_member(out, "[", fields, "code", "]");
    add_word(out, fields, "reason");
}

/* Older logs have zeros in a result that the keeper wrote without a word from the gateway. */
static bool has_false_zeros(const json_t *fields)
{
    static const char *const errors[] = {"the task ended",
                                         "the broker stopped",
                                         "the gateway exited",
                                         "the gateway broke the protocol",
                                         "the gateway does not read its answers",
                                         "the gateway's channel cannot be watched"};

    if (!json_object_get(fields, "status") || json_get_integer(fields, "status") ||
        json_get_integer(fields, "bytes_up") || json_get_integer(fields, "bytes_down"))
        return false;
    for (size_t i = 0; i < COUNT(errors); i++)
        if (text_equal(json_get_string(fields, "error"), errors[i]))
            return true;
    return false;
}

/* A lower bound is rounded down, to a unit of which it has ten or more. */
static void add_bytes(struct buf *out, const json_t *fields, const char *key, const char *direction)
{
    static const char *const units[] = {"B", "kB", "MB", "GB"};
    int64_t least = json_get_integer(json_object_get(fields, "at_least"), key);
    size_t unit = 0;

    for (; least >= 10000 && unit + 1 < COUNT(units); unit++)
        least /= 1000;
    if (json_object_get(fields, key) && !has_false_zeros(fields))
        buf_printf(out, ", %" PRId64 " B %s", json_get_integer(fields, key), direction);
    else if (least)
        buf_printf(out, ", at least %" PRId64 " %s %s", least, units[unit], direction);
    else
        buf_printf(out, ", bytes %s unknown", direction);
}

/* What was not accepted comes first, so that a long list cannot hide it. */
static void add_verdicts(struct buf *out, const json_t *refs)
{
    static const char *const words[][2] = {
        {"declined", "declined"}, {"unknown", "not confirmed"}, {"accepted", "accepted"}};
    size_t shown = 0, i;
    const json_t *ref;

    for (size_t word = 0; word < COUNT(words); word++) {
        json_array_foreach (refs, i, ref) {
            if (shown == REFS_SHOWN || !text_equal(json_get_string(ref, "verdict"), words[word][0]))
                continue;
            shown++;
            buf_printf(out, "; %s", words[word][1]);
            add_word(out, ref, "ref");
            add_member(out, "(", ref, "reason", ")");
        }
    }
    if (json_array_size(refs) > shown)
        buf_printf(out, " and %zu more (see --json)", json_array_size(refs) - shown);
}

static void describe_result(struct buf *out, const json_t *fields)
{
    add_word(out, fields, "lease");
    add_space(out);
    if (json_get_integer(fields, "status"))
        add_member(out, "status ", fields, "status", "");
    else if (json_object_get(fields, "status") && !has_false_zeros(fields))
        buf_add_text(out, "no reply");
    else
        buf_add_text(out, "status unknown");
    add_member(out, "for record ", fields, "use", "");
    add_bytes(out, fields, "bytes_up", "up");
    add_bytes(out, fields, "bytes_down", "down");
    if (json_object_get(fields, "duration_ms"))
        buf_printf(out, ", %" PRId64 " ms", json_get_integer(fields, "duration_ms"));
    add_member(out, "(", fields, "error", ")");
    add_verdicts(out, json_object_get(fields, "refs"));
}

static void describe_admin_deny(struct buf *out, const json_t *fields)
{
    const char *route;
    json_t *count;

    add_member(out, "", fields, "count", " times");
    add_member(out, "by ", fields, "user", ":");
    buf_add_request(out, fields);
    json_object_foreach (json_object_get(fields, "calls"), route, count)
        buf_printf(out, " %s (%" PRId64 ")", route, (int64_t)json_integer_value(count));
    add_word(out, fields, "template");
    add_member(out, "[", fields, "code", "]");
    add_word(out, fields, "reason");
}

static void describe_crash(struct buf *out, const json_t *fields)
{
    add_member(out, "", fields, "reason", ":");
    add_member(out, "its last record is ", fields, "last_seq", "");
    add_member(out, "at ", fields, "last_time", ",");
    add_member(out, "open uses ", fields, "open_uses", "");
}

static void describe_settings(struct buf *out, const json_t *fields)
{
    const json_t *changed = json_object_get(fields, "changed"), *name;
    json_t *settings = json_object_get(fields, "settings"), *value;
    bool only_changes = json_array_size(changed) > 0;
    const char *key;
    size_t i;

    buf_add_text(out, only_changes ? "changed:" : "in effect:");
    json_object_foreach (settings, key, value) {
        if (only_changes && !json_has_string(changed, key))
            continue;
        buf_printf(out, " %s=", key);
        add_value(out, value);
    }
    json_array_foreach (changed, i, name)
        if (json_is_string(name) && !json_object_get(settings, json_string_value(name)))
            buf_printf(out, " %s unset", json_string_value(name));
}

static void add_holders(struct buf *out, const char *title, const json_t *holders)
{
    const json_t *holder;
    size_t i;

    json_array_foreach (holders, i, holder) {
        buf_add_text(out, i ? "," : out->len ? "; " : "");
        buf_add_text(out, i ? "" : title);
        add_word(out, holder, "role");
        add_word(out, holder, "user");
        add_member(out, json_object_get(holder, "user") ? "through group " : "group ", holder,
                   json_object_get(holder, "group") ? "group" : "gid", "");
        add_member(out, "(", holder, "templates", ")");
    }
}

static void describe_roles(struct buf *out, const json_t *fields)
{
    const json_t *added = json_object_get(fields, "added");
    const json_t *removed = json_object_get(fields, "removed");

    add_holders(out, "added:", added);
    add_holders(out, "removed:", removed);
    if (!json_array_size(added) && !json_array_size(removed))
        add_holders(out, "in effect:", json_object_get(fields, "holders"));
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
        {"admin.deny", describe_admin_deny},
        {"broker.crash", describe_crash},
        {"broker.settings", describe_settings},
        {"broker.roles", describe_roles},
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
            if (record->ends_push && !json_object_get(fields, "refs"))
                buf_add_text(out, "; the push is not confirmed");
            return;
        }
    }
    describe_members(out, fields);
}
