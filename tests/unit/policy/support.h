/* What the policy's tests share. JSON is written with ' for ". */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/core/decide.h"
#include "broker/policy/core/foreign_check.h"
#include "broker/policy/core/grant_text.h"
#include "broker/policy/core/rule_type.h"
#include "broker/policy/core/scope_view.h"
#include "broker/policy/core/secret_fit.h"
#include "broker/policy/review/examples.h"
#include "broker/policy/review/replay.h"
#include "broker/policy/review/suggest.h"
#include "broker/policy/review/warnings.h"
#include "broker/policy/rules/request_words.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define TASK "t-abcdefghijklmn"
#define OLD_ID "1111111111111111111111111111111111111111"

PRINTF(1, 2) json_t *json_of(const char *fmt, ...);
/* A template named t for https://h.test, with these members besides. */
json_t *document_of(const char *members);
struct template *template_of(const char *members);
/* `params` as in a grant: key=value,key=value. */
struct scope *scope_of(const char *members, const char *params);
/* An action as a record has it, but with `origin` and `query` as members too. */
MUST_USE bool action_of(const json_t *value, struct checked_action **out, struct err *err);
/* The request is such an action, or in words. */
struct decision decide(const struct scope *scope, const char *request);
/* The record of a request, as the keeper writes it, under grant g of template t in TASK. */
json_t *record_of(const char *event, const struct checked_action *action);

void assert_contains(const char *text, const char *part);
/* Seeded, so that every run tries the same cases. */
size_t random_below(size_t bound);
#define PICK(array) ((array)[random_below(COUNT(array))])
int start_base(void **state);
