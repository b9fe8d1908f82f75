/* Templates, grants and decisions. No I/O, no clock, no global state. */
#pragma once

#include "base/buf.h"
#include "base/reader.h"

struct template; /* a checked template */
struct scope;    /* a template with every parameter bound: what a grant allows */
struct action;   /* a checked request */

enum approval_level { APPROVAL_NONE, APPROVAL_GRANT, APPROVAL_USE }; /* by strictness */

/* Errors name the place by its path in the document. */
MUST_USE bool template_parse(const json_t *document, struct template **out, struct err *err);
/* Refuses another tool's wildcards, such as {id}, with chit's spelling as the hint. Due before
 * template_parse for a new document, and not for a stored one, which must still load. */
MUST_USE bool template_check_syntax(const json_t *document, struct err *err);
/* The same finding as a sentence, for a stored document. NULL if there is none. */
json_t *template_syntax_warning(const json_t *document);
void template_drop(struct template **slot);
const char *template_name(const struct template *template);
/* NULL for a template that only opens the network. */
const char *template_secret(const struct template *template);
/* As in scope_terms. */
const char *template_digest(const struct template *template);
/* The document that it was parsed from, of which it keeps a reference; do not change it. */
json_t *template_document(const struct template *template);
/* Refuses a template that this secret, {"name", "kind", "origins"}, cannot serve: a rule for an
 * origin that it lacks, a rule or delivery that its kind cannot carry, scope that nothing would
 * enforce. With a NULL secret the error's hint is the exact `chit secret add` command. */
MUST_USE bool template_check_secret(const struct template *template, const json_t *secret,
                                    struct err *err);
/* The documents of the built-in templates, by name; a new reference. */
json_t *template_builtins(void);

/* Splits NAME or NAME:key=value,key=value into {"template": NAME, "params": {...}}. */
MUST_USE bool grant_text_parse(const char *text, json_t **out, struct err *err);

/* What the keeper needs of a scope. The strings and values live as long as the scope. */
struct scope_terms {
    const char *template, *description, *secret;
    const char *digest; /* hex SHA-256 of the template's document, compact with sorted keys */
    const char *text;   /* NAME:key=value,... with defaults filled in */
    json_t *params;     /* every parameter's value, but for optional ones that were left out */
    /* The template in normal form, for providers and people: parameters replaced, defaults filled
     * in, every rule with its own normal `origin`, and every field that may be a list a list. */
    json_t *bound;
    int64_t ttl, max_ttl; /* ms */
    int64_t max_uses;     /* 0: unlimited */
    bool direct;
    enum approval_level approval; /* the template's own, apart from its rules' */
};

/* The same inputs always give the same scope, so the keeper stores those. `params` may be NULL. */
MUST_USE bool scope_bind(const struct template *template, const json_t *params, const char *task,
                         struct scope **out, struct err *err);
void scope_drop(struct scope **slot);
const struct scope_terms *scope_terms(const struct scope *scope);
/* template_check_secret, for the origins as bound. */
MUST_USE bool scope_check_secret(const struct scope *scope, const json_t *secret, struct err *err);
/* {"allow": [...], "deny": [...]}: one plain sentence for each rule. */
json_t *scope_describe(const struct scope *scope);
/* How a gateway must read requests: [{"origin", "rule"}] for every allow and deny rule, without
 * repeats. `rule` is git, http, graphql, s3 or aws. A graphql entry has `path`, an s3 entry
 * `bucket` and an aws entry `service`. An s3 rule has a second entry, with `virtual`: true, for
 * BUCKET.host. */
json_t *scope_routes(const struct scope *scope);
/* Whether an allow rule names the origin. */
bool scope_names_origin(const struct scope *scope, const char *origin);
/* Whether `follow` covers it. */
bool scope_follows(const struct scope *scope, const char *origin);

/* Checks all of a gateway's action, and keeps a reference. Every action has `type`, `origin` (in
 * normal form), `method`, `path` (as on the wire, without the query) and may have `query` (raw).
 *   http     `upgrade`: true for a WebSocket; `destination`: the path that a COPY or MOVE writes
 *   git      `op`: fetch or push; `repo`; `lfs`: true for LFS; `refs`: [{"ref", "old", "new"}] on
 *            the request that updates refs, and absent on discovery, the probe and LFS;
 *            `operation`: lock, unlock, force-unlock or verify-locks, for those LFS requests
 *   graphql  `operations`: [{"op": query, mutation or subscription, "fields": [names]}]
 *   s3       `operation`: its API name; `objects`: [{"op": read, list, write or delete, "bucket",
 *            "key"}] with decoded keys; for list the key is the prefix. One grant must allow all
 *   aws      `service`, `region`, and `operation` where the request shows it, or
 *            `claimed_operation` where it names one that the service may not heed
 * Text is as json_bytes writes it. */
MUST_USE bool action_parse(json_t *value, struct action **out, struct err *err);
/* The action of a `use` or `deny` record. With no query values, only a query's keys are judged. */
MUST_USE bool action_from_record(const json_t *record, struct action **out, struct err *err);
void action_drop(struct action **slot);
const char *action_origin(const struct action *action);
/* The action for a record: no `origin`, and `query_keys` (names only) in place of `query`. */
json_t *action_record(const struct action *action);
/* Plain words, such as "push refs/heads/main to acme/app on https://forge.test". */
void action_describe(const struct action *action, struct buf *out);

/* A zeroed verdict refuses. */
struct decision {
    bool allowed;
    size_t scope;  /* index of the scope that allowed, that denied, or that came nearest */
    char rule[32]; /* such as allow[1] or deny[0] in that scope; empty if none is near */
    enum approval_level approval; /* the strictest of all that match, in any scope */
    bool guard_address; /* only a wildcard names the host, so it may not resolve to a private
                           address */
    struct err refusal; /* ERR_OUT_OF_SCOPE: what was refused, the nearest rule, the next step */
};

enum { ANY_SCOPE = -1 };

/* A matching deny in any scope refuses; otherwise the first scope that allows decides. With `only`,
 * the scope of the request's token, no other may allow. */
struct decision policy_decide(const struct scope *const *scopes, size_t count, ptrdiff_t only,
                              const struct action *action);
/* For a URL that a reply under scopes[from] named: `follow` allows it, unless a deny matches. */
struct decision policy_decide_followed(const struct scope *const *scopes, size_t count, size_t from,
                                       const struct action *action);

/* Normal form: lower-case scheme://host, with :port unless it is the default. With `wildcard` the
 * host may start with "*.", which stands for one label. */
MUST_USE bool origin_normalise(const char *text, bool wildcard, struct buf *out, struct err *err);
/* Both in normal form. */
bool origin_matches(const char *pattern, const char *origin);
/* What %2F means in the segment of a path that follows `before`. */
enum slash_use {
    SLASH_UNDEFINED, /* servers differ, so it is refused */
    SLASH_SEPARATES, /* a slash like any other */
    SLASH_IN_NAME,   /* part of one name, whose dots may be encoded too */
};
enum slash_use path_slash_use(struct reader before);

/* Appends a query's key or value, decoded as the most lenient server does. False if it had a bad
 * escape, or was cut at a NUL. */
bool query_add_decoded(struct buf *out, struct reader in);
/* Whether some framework takes the decoded key for `name`, as PHP takes .method for _method. */
bool query_key_reads_as(const char *key, const char *name);
/* Finds a parameter of a raw query that overrides the method or the user; else *out is NULL. */
MUST_USE bool query_find_override(struct reader query, const char **out, struct err *err);

/* The endings, such as .git, that a forge ignores after a repository's name. NULL-ended. */
extern const char *const repo_endings[];

/* `*` stays within one segment and `**` spans segments. */
bool pattern_matches(const char *pattern, const char *text);
