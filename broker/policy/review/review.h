/* What helps an admin to write a template: trying requests, warnings, and the evidence of the log.
 * All of it judges with policy_decide, as the keeper does. */
#pragma once

#include "broker/policy/policy.h"

/* Stands for ${task} where no task exists. */
#define SAMPLE_TASK "t-00000000000000"

/* A request in words, as an action. Where it names no origin, the scopes' rules supply one.
 *   METHOD URL | COPY or MOVE URL PATH | websocket URL | fetch REPO | push REPO [REF | :REF]... |
 *   query FIELD... | mutation FIELD... | read, list, write or delete s3://BUCKET/KEY |
 *   aws SERVICE:ACTION */
MUST_USE bool request_parse(const char *words, const struct scope *const *scopes, size_t count,
                            struct action **out, struct err *err);

/* Sentences on what is broader than it looks, or can never match; each starts with its place. */
MUST_USE bool template_warnings(const struct template *template, json_t **out, struct err *err);
/* Runs the template's examples: {"count", "failures": [sentences]}. */
MUST_USE bool template_run_examples(const struct template *template, json_t **out, struct err *err);
/* [{"key", "removed": [values], "added": [values]}], comparing lists entry by entry. */
MUST_USE bool template_difference(const json_t *before, const json_t *after, json_t **out,
                                  struct err *err);

/* The events that both of the following need, in order, for all templates. */
#define HISTORY_EVENTS "task.create,task.end,grant.add,use,deny"

/* Judges recorded requests again, under a new version of a template, which it borrows. */
struct replay;
MUST_USE bool replay_open(const struct template *template, struct replay **out, struct err *err);
MUST_USE bool replay_add(struct replay *replay, const json_t *record, struct err *err);
/* {"requests": count, "changed": [{"request", "now", "count", "seq"}], "unlisted": count}, where
 * `now` is allowed, refused or approval, and `seq` is that of the last such record. */
MUST_USE bool replay_result(const struct replay *replay, json_t **out, struct err *err);
void replay_drop(struct replay **slot);

/* Narrows a template, which it borrows, to what was used. */
struct suggestion;
MUST_USE bool suggestion_open(const struct template *template, struct suggestion **out,
                              struct err *err);
MUST_USE bool suggestion_add(struct suggestion *suggestion, const json_t *record, struct err *err);
/* {"template": document, "uses": count, "unused": [{"rule", "written", "kept"}], "refusals": R,
 * "outdated": R, "unlisted": count} with R = [{"request", "count", "seq"}]. The outdated uses are
 * those that only an earlier version of the template allowed. */
MUST_USE bool suggestion_result(const struct suggestion *suggestion, json_t **out, struct err *err);
void suggestion_drop(struct suggestion **slot);
