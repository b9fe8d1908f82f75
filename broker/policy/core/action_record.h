/* The `action` object of a record. A rule type lists the fields that it uses, each with its key,
 * and that one list decides what a gateway may state, what is written and what is read back. */
#pragma once

#include "broker/policy/core/checked_action.h"

/* A list of these ends in a zeroed one. */
struct action_member {
    const char *key;
    size_t offset;
    enum { MEMBER_TEXT, MEMBER_LINES, MEMBER_FLAG, MEMBER_PARTS } kind;
};

/* clang-format off */
#define ACTION_TEXT(key, field) {key, offsetof(struct action, field), MEMBER_TEXT}
/* A text of whole lines, which the record has as a list. */
#define ACTION_LINES(key, field) {key, offsetof(struct action, field), MEMBER_LINES}
#define ACTION_FLAG(key, field) {key, offsetof(struct action, field), MEMBER_FLAG}
#define ACTION_PARTS(key)       {key, offsetof(struct action, part_count), MEMBER_PARTS}
#define PART_TEXT(key, field)   {key, offsetof(struct action_part, field), MEMBER_TEXT}
#define PART_FLAG(key, field)   {key, offsetof(struct action_part, field), MEMBER_FLAG}
/* clang-format on */

/* Writes the object under `key`. It has no `origin`, and only the names in a query. */
void action_put(struct buf *out, const char *key, const struct checked_action *action);
/* The action of a `use` or `deny` record, of which it keeps a reference. With no query values, only
 * a query's keys are judged. */
MUST_USE bool action_read_record(const json_t *record, struct checked_action **out,
                                 struct err *err);
/* Reads and checks such an object. A record keeps the origin and the query apart from it. */
MUST_USE bool action_read(const json_t *object, const char *origin, const char *query,
                          struct checked_action **out, struct err *err);

/* Refuses a field that the type does not list, an overlong text, and a part that lacks a text. */
MUST_USE bool action_check_members(const struct rule_type *type, const struct action *action,
                                   struct err *err);
