/* The inside of templates, scopes and actions, shared by the files of this folder. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/review/review.h"

enum {
    RULES_MAX = 256,        /* in `allow`, and in `deny` */
    PARAMS_MAX = 32,        /* in a template */
    LIST_MAX = 256,         /* entries of any other list in a template */
    VALUE_MAX = 512,        /* bytes of a parameter's value */
    PATTERN_MAX = 1024,     /* bytes of a field, with its parameters replaced */
    DESCRIPTION_MAX = 1024, /* bytes */
    MINT_DEPTH_MAX = 8,
    TARGET_MAX = 32 << 10, /* bytes of a request's path, of its query, and of a part's name */
    PARTS_MAX = 20000,     /* fields or objects in one request */
};

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

/* A rule in normal form. The strings and values belong to `normal`, but for the two marked. */
struct rule {
    const struct rule_type *type;
    json_t *normal;
    bool deny;
    size_t index;
    const char *origin;
    char *bucket_origin; /* owned; the origin of an s3 rule in virtual-host style, or NULL */
    enum approval_level approval;
    const json_t *ops;   /* the value under the type's own key */
    const char *subject; /* the repository, path or bucket */
    char *folded;        /* owned; a path as path_fold spells it */
};

struct scope {
    struct scope_terms terms;
    struct rule *rules; /* the allow rules, then the deny rules */
    size_t allow_count, rule_count;
    const json_t *follow;
    char *text;
    char digest[65];
};

struct template
{
    json_t *document;
    struct scope *sample; /* bound to stand-in values, which is how a template is checked */
};

/* What one rule must allow: a ref, a GraphQL field, an S3 object, either end of a COPY or MOVE, or
 * else the whole request. */
struct part {
    const char *op, *name, *bucket;
    bool deletes;
};

/* The ways in which a lenient server might read a path; a deny rule is held against each. */
enum {
    FOLD_KEEP_SLASHES,
    FOLD_DECODE_SLASHES,
    FOLD_DROP_ENDINGS,
    FOLD_DROP_FORMAT,
    FOLD_NUMBERS,
    FOLD_COUNT
};

struct action {
    const struct rule_type *type;
    json_t *value;
    const char *origin, *method, *raw_path, *query;
    const json_t *query_keys; /* only in an action from a record, which holds no query value */
    const char *flaw;         /* why no rule can allow it, or NULL */
    struct buf path;          /* as path_canonical spells it */
    struct buf folded[FOLD_COUNT];
    struct buf pairs;   /* the decoded query: key, NUL, value, NUL, ... */
    bool query_unclear; /* servers would not agree on its pairs */
    struct buf repo;
    bool upgrade, lfs;
    bool preamble;              /* it belongs to a push, but updates no ref */
    struct action *destination; /* owned; the same request at the path that a COPY or MOVE writes */
    struct part *parts;
    size_t part_count;
};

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

/* One row for each kind of rule and of action. */
struct rule_type {
    size_t parts_max; /* in one request; 0 for PARTS_MAX */
    const char *name;
    const char *const *keys;
    const char *next_step; /* for a request that came near a rule of this type */
    /* May be NULL, or return it. A better step for this part. */
    const char *(*step_for)(const struct action *action, const struct part *part);

    /* Adds the type's fields to rule->normal, and sets `subject` and the owned strings. */
    bool (*parse)(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err);
    /* Checks the type's members of action->value, and makes the parts. */
    bool (*read)(struct action *action, struct err *err);

    /* The next four are called only if the rule names the action's origin. */
    bool (*allows)(const struct rule *rule, const struct action *action, const struct part *part);
    /* The lenient match, for deny rules and approvals; called for an action of any type.
     * `carries`: the rule's own grant would send the request. */
    bool (*denies)(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries);
    /* Whether a plain HTTP request goes where only this type may judge it. May be NULL. */
    bool (*claims)(const struct rule *rule, const struct action *action);
    /* Larger for a rule that came closer to allowing the part; at most 4 * PATTERN_MAX. */
    size_t (*nearness)(const struct rule *rule, const struct action *action,
                       const struct part *part);

    /* Plain words, without the origin. */
    void (*describe_rule)(const struct rule *rule, struct buf *out);
    void (*describe_parts)(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out);
    const char *route_key; /* the field that scope_routes passes on, or NULL */
};

extern const struct rule_type git_rules, http_rules, graphql_rules, s3_rules, aws_rules;

/* rule.c */
extern const char *const approval_names[];
const struct rule_type *rule_type_find(const char *name);
/* `defaults` is the template's document, for its `origin` and `approval`. */
MUST_USE bool rule_parse(const struct binding *binding, const json_t *written,
                         const json_t *defaults, struct rule *rule, struct err *err);
void rule_drop(struct rule *rule);
bool rule_names_origin(const struct rule *rule, const char *origin);
/* The rule's words with its origin and approval. */
void rule_describe(const struct rule *rule, struct buf *out);
const char *rule_list_name(const struct rule *rule);
/* Reads an origin of a template, which may have parameters and a wildcard. */
MUST_USE bool origin_read(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err);

/* field.c: reading a template's fields. Each error names the place. */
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
/* The index of `word` in a NULL-ended list. */
MUST_USE bool field_choice(const struct binding *binding, const char *key, const char *word,
                           const char *const *choices, size_t *out, struct err *err);
/* A required string with its parameters replaced. */
MUST_USE bool field_text(const struct binding *binding, const json_t *object, const char *key,
                         enum slot slot, struct buf *out, struct err *err);
/* Checks one entry of a list and appends its normal form. */
typedef bool entry_reader(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err);
/* A string or a list of strings, as a new list without repeats. A missing one is empty. */
MUST_USE bool field_list(const struct binding *binding, const json_t *value, const char *key,
                         entry_reader *read, json_t **out, struct err *err);
/* The same, but it must have an entry, and goes into `normal`. */
MUST_USE bool field_put_list(const struct binding *binding, const json_t *object, const char *key,
                             entry_reader *read, json_t *normal, struct err *err);
/* These take `value`, which is NULL if it could not be made. */
MUST_USE bool put(json_t *object, const char *key, json_t *value, struct err *err);
MUST_USE bool append(json_t *array, json_t *value, struct err *err);
MUST_USE bool put_buf(json_t *object, const char *key, const struct buf *text, struct err *err);
const char *string_at(const json_t *array, size_t index);
void buf_add_joined(struct buf *out, const json_t *strings, const char *separator);
bool text_only(const char *text, const char *set);
size_t common_prefix(const char *a, const char *b);

/* params.c */
MUST_USE bool params_check(const json_t *specs, struct err *err);
/* Each parameter's checked value. With `sample`, a missing one gets a stand-in. */
MUST_USE bool params_resolve(const json_t *document, const json_t *given, const char *task,
                             bool sample, json_t **out, struct err *err);
/* Appends `text` with each ${name} replaced. */
MUST_USE bool params_expand(const struct binding *binding, const char *key, const char *text,
                            enum slot slot, struct buf *out, struct err *err);

/* scope.c */
MUST_USE bool scope_build(const json_t *document, json_t *values, const char *task,
                          struct scope **out, struct err *err);

/* secret_fit.c */
/* Refuses unlisted scope that no kind of secret would enforce. */
MUST_USE bool scope_check_enforceable(const struct scope *scope, struct err *err);

/* pattern.c */
enum {
    MATCH_ANY_CASE = 1, /* and any other spelling of a letter; see letters.h */
    MATCH_FLAT = 2,     /* no segments: `*` takes anything */
    MATCH_PYTHON = 4,   /* as Python compares package names: any case, and - _ . alike */
};
bool pattern_matches_as(const char *pattern, const char *text, unsigned flags);
/* Folds its letters. If that makes it too long, its end becomes `**`, which matches no less. */
void pattern_fold(const char *pattern, char out[static PATTERN_MAX + 1]);
/* Whether it matches the text, or any path below it. */
bool pattern_matches_below(const char *pattern, const char *text);
bool patterns_match(const json_t *patterns, const char *text, unsigned flags);

/* path.c */
/* Appends the one spelling in which paths are compared. Returns why servers would read the path
 * in different ways, or NULL. */
const char *path_canonical(const char *raw, bool is_pattern, struct buf *out);
/* Takes one byte, decoded. False for a bad escape, whose '%' is taken as it stands. */
bool path_take_decoded(struct reader *in, uint8_t *out, bool *escaped);
/* Whether it is an endpoint of smart or dumb git, or of LFS. */
bool path_is_git(const struct action *action);
/* Reads the `path` of a rule. */
MUST_USE bool path_parse_rule(const struct binding *binding, const json_t *written,
                              struct rule *rule, struct err *err);

/* path_fold.c */
/* Decoded, in folded letters, with no repeated or final slash. `out` starts empty. */
void path_fold(const char *raw, int fold, struct buf *out);
bool path_might_match(const struct rule *rule, const struct action *action);
/* The same for the path taken as a folder, with all that it may hold. */
bool path_might_hold_match(const struct rule *rule, const struct action *action);

/* decide.c */
/* The type that alone may judge this plain HTTP request, or NULL. */
const struct rule_type *policy_find_claim(const struct scope *const *scopes, size_t count,
                                          const struct action *action);
bool rule_allows(const struct rule *rule, const struct action *action, const struct part *part);
const struct rule *scope_first_allowing(const struct scope *scope, const struct action *action,
                                        const struct part *part);

/* action.c */
/* The action whose path a part is about. */
const struct action *action_of_part(const struct action *action, const struct part *part);
MUST_USE bool action_make_parts(struct action *action, size_t count, struct err *err);
MUST_USE bool action_fail(const char *what, struct err *err);
/* A member that is a string of at most TARGET_MAX bytes, or NULL. */
const char *action_text(const json_t *object, const char *key);
