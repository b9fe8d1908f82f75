/* Reads the fields of a template, with errors that name the place. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/core/policy_limits.h"

/* What a rule is read with. */
struct binding {
    const json_t *specs;  /* the template's `params` */
    const json_t *values; /* an optional parameter that was left out has none */
    const char *task;
    bool plaintext, deny;
    char place[32]; /* such as allow[2]; empty at the top */
};

/* Where a parameter stands, which decides what its value may do there. */
enum slot { SLOT_LITERAL, SLOT_PATTERN, SLOT_PATH, SLOT_ORIGIN };

PRINTF(5, 6)
bool field_fail(const struct binding *binding, const char *key, struct err *err, const char *hint,
                const char *fmt, ...);
/* Puts the place before the message of *err. */
bool field_blame(const struct binding *binding, const char *key, struct err *err);
MUST_USE bool field_string(const struct binding *binding, const json_t *object, const char *key,
                           const char **out, struct err *err);
/* A missing one is false. */
MUST_USE bool field_bool(const struct binding *binding, const json_t *object, const char *key,
                         bool *out, struct err *err);
/* Fails unless `word` is in a NULL-ended list. */
MUST_USE bool field_choice(const struct binding *binding, const char *key, const char *word,
                           const char *const *choices, struct err *err);
/* A required string with its parameters replaced. */
MUST_USE bool field_text(const struct binding *binding, const json_t *object, const char *key,
                         enum slot slot, struct buf *out, struct err *err);
/* Checks one entry of a list and appends its normal form. */
typedef bool entry_reader(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err);
/* An entry_reader that takes any pattern. */
entry_reader field_pattern;
/* A string or a list of strings, as a new list without repeats. A missing one is empty. */
MUST_USE bool field_list(const struct binding *binding, const json_t *value, const char *key,
                         entry_reader *read, json_t **out, struct err *err);
/* Reads such a list, which must have an entry, into `normal` under the same key. */
MUST_USE bool field_put_list(const struct binding *binding, const json_t *object, const char *key,
                             entry_reader *read, json_t *normal, struct err *err);

const char *string_at(const json_t *array, size_t index);
void buf_add_joined(struct buf *out, const json_t *strings, const char *separator);
/* The index of a word in a NULL-ended list, or -1. */
int text_index(const char *word, const char *const *list);
/* Whether it is not empty, and has only bytes of the set. */
bool text_only(const char *text, const char *set);
bool text_ends(const char *text, const char *suffix);
size_t common_prefix(const char *a, const char *b);
