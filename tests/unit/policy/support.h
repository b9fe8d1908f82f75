/* What the policy's tests share. JSON is written with ' for ". */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/review/review.h"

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
struct decision decide(const struct scope *scope, const char *request);
/* The record of a request, as the keeper writes it, under grant g of template t in TASK. */
json_t *record_of(const char *event, const struct action *action);

void assert_contains(const char *text, const char *part);
/* Seeded, so that every run tries the same cases. */
size_t random_below(size_t bound);
#define PICK(array) ((array)[random_below(COUNT(array))])
int start_base(void **state);
