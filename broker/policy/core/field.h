/* Reads the fields of a template, with errors that name the place. */
#pragma once

#include "broker/policy/core/texts.h"

/* An object of a template, with all that it takes to read it. A failure is written to *err. */
struct binding {
    const json_t *object;
    struct err *err;
    const json_t *specs; /* the template's `params` */
    json_t *values;      /* an optional parameter that was left out has none */
    const char *task;
    bool plaintext, deny;
    char place[32]; /* of the object, such as allow[2]; empty at the top */
};

/* Where a parameter stands, which decides what its value may do there. SLOT_NONE takes none. */
enum slot { SLOT_LITERAL, SLOT_PATTERN, SLOT_PATH, SLOT_ORIGIN, SLOT_NONE };

/* The binding for the top of a template's document. */
struct binding binding_of(const json_t *document, json_t *values, const char *task,
                          struct err *err);
/* The binding for another object of the same template, whose place the format gives. */
PRINTF(3, 4)
struct binding binding_at(const struct binding *outer, const json_t *object, const char *fmt, ...);

PRINTF(4, 5)
bool field_fail(const struct binding *binding, const char *key, const char *hint, const char *fmt,
                ...);
/* Puts the place before the message of the error. */
bool field_blame(const struct binding *binding, const char *key);
/* NULL if it is missing. */
json_t *field_value(const struct binding *binding, const char *key);
/* The string is required, unless *out already holds a default. */
MUST_USE bool field_string(const struct binding *binding, const char *key, const char **out);
/* Fails unless it is true, false or missing. */
MUST_USE bool field_is_bool(const struct binding *binding, const char *key);
/* Fails unless `word` is in a NULL-ended list. */
MUST_USE bool field_choice(const struct binding *binding, const char *key, const char *word,
                           const char *const *choices);
/* A required string with its parameters replaced. */
MUST_USE bool field_text(const struct binding *binding, const char *key, enum slot slot,
                         struct buf *out);
/* Checks one entry of a list, and may change it to its normal form. */
typedef bool entry_check(const struct binding *binding, const char *key, struct buf *entry);
/* Appends a string or a list of strings to `list`, without repeats. `check` may be NULL. */
MUST_USE bool field_list(const struct binding *binding, const json_t *value, const char *key,
                         enum slot slot, entry_check *check, json_t *list);
