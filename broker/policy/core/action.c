/* Actions: what a gateway says that a request does. Nothing in one is taken on trust. */
#include "broker/policy/core/query_string.h"

#include <stdlib.h>
#include <string.h>

enum { METHOD_MAX = 32 };

bool action_fail(const char *what, struct err *err)
{
    return err_set(err, ERR_MALFORMED, "send a well-formed request",
                   "the request's action has no valid %s", what);
}

const char *action_text(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    return json_string_length(value) <= TARGET_MAX ? json_string_value(value) : NULL;
}

bool action_make_parts(struct action *action, size_t count, struct err *err)
{
    size_t most = action->type->parts_max ?: PARTS_MAX;

    if (count == 0)
        return action_fail("field or object", err);
    if (count > most)
        return err_set(err, ERR_TOO_LARGE, "split it into several requests",
                       "the request names more than %zu refs, fields or objects", most);
    if (!(action->parts = calloc(count, sizeof *action->parts)))
        return err_no_memory(err);
    action->part_count = count;
    return true;
}

static bool read_target(struct action *action, struct err *err)
{
    AUTO(buf) origin = {0};

    if (!(action->type = rule_type_find(json_get_string(action->value, "type"))))
        return action_fail("type", err);
    action->origin = action_text(action->value, "origin");
    action->method = action_text(action->value, "method");
    action->raw_path = action_text(action->value, "path");
    action->query = action_text(action->value, "query");
    if (!origin_normalise(action->origin, false, &origin, err))
        return false;
    if (!text_equal(action->origin, origin.data))
        return action_fail("origin", err);
    if (!text_only(action->method, UPPER "-") || strlen(action->method) > METHOD_MAX)
        return action_fail("method", err);
    if (!text_starts(action->raw_path, "/") || strchr(action->raw_path, '?'))
        return action_fail("path", err);
    if (!action->query && json_object_get(action->value, "query"))
        return action_fail("query", err);
    return true;
}

static bool spell_path(struct action *action, struct err *err)
{
    action->flaw = path_canonical(action->raw_path, false, &action->path);
    for (int fold = 0; fold < FOLD_COUNT; fold++) {
        path_fold(action->raw_path, fold, &action->folded[fold]);
        if (!buf_check(&action->folded[fold], err))
            return false;
    }
    return buf_check(&action->path, err);
}

bool action_parse(json_t *value, struct action **out, struct err *err)
{
    AUTO(action) *action = calloc(1, sizeof *action);

    if (!action)
        return err_no_memory(err);
    action->value = json_incref(value);
    if (!read_target(action, err) || !spell_path(action, err) || !query_read(action, err) ||
        !action->type->read(action, err))
        return false;
    *out = MOVE(action);
    return true;
}

bool action_from_record(const json_t *record, struct action **out, struct err *err)
{
    json_t *recorded = json_object_get(record, "action");
    const json_t *keys = json_object_get(recorded, "query_keys");
    json_auto_t *value = json_object();
    AUTO(action) *action = NULL;

    if (!json_is_object(recorded) || !json_get_string(record, "origin"))
        return action_fail("form in the record", err);
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (!string_at(keys, i))
            return action_fail("query_keys", err);
    if (json_object_update(value, recorded) != 0 ||
        json_object_set(value, "origin", json_object_get(record, "origin")) != 0)
        return err_no_memory(err);
    if (!action_parse(value, &action, err))
        return false;
    action->query_keys = keys;
    *out = MOVE(action);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): a destination has none of its own */
void action_drop(struct action **slot)
{
    struct action *action = MOVE(*slot);

    if (!action)
        return;
    json_decref(action->value);
    buf_drop(&action->path);
    for (size_t i = 0; i < FOLD_COUNT; i++)
        buf_drop(&action->folded[i]);
    buf_drop(&action->pairs);
    buf_drop(&action->repo);
    action_drop(&action->destination);
    free(action->parts);
    free(action);
}

const struct action *action_of_part(const struct action *action, const struct part *part)
{
    return action->destination && part != action->parts ? action->destination : action;
}

const char *action_origin(const struct action *action)
{
    return action->origin;
}

/* Only known members, so that a gateway cannot write what it likes into a record. */
json_t *action_record(const struct action *action)
{
    static const char *const members[] = {
        "type",    "method",  "path",   "upgrade",     "op",
        "repo",    "lfs",     "refs",   "operations",  "operation",
        "objects", "service", "region", "destination", "claimed_operation",
    };
    json_auto_t *record = json_object();

    for (size_t i = 0; i < COUNT(members); i++) {
        json_t *member = json_object_get(action->value, members[i]);

        if (member && json_object_set_nocheck(record, members[i], member) != 0)
            return NULL;
    }
    if (action->query && *action->query &&
        json_object_set_new_nocheck(record, "query_keys", query_keys(action)) != 0)
        return NULL;
    return MOVE(record);
}

void action_describe(const struct action *action, struct buf *out)
{
    action->type->describe_parts(action, action->parts, action->part_count, out);
    buf_printf(out, " on %s", action->origin);
}
