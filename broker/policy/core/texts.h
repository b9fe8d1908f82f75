/* Small tests of strings and of JSON lists, which rules and the secret kinds share. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/policy/core/policy_limits.h"

/* Puts an empty list under the key, and returns it. */
json_t *add_list(json_t *object, const char *key);
bool list_has(const json_t *list, const json_t *entry);
const char *string_at(const json_t *array, size_t index);
/* Whether a list of HTTP methods has one that may change something. */
bool methods_write(const json_t *methods);
void buf_add_joined(struct buf *out, const json_t *strings, const char *separator);
void buf_add_replaced(struct buf *out, const char *text, const char *old, const char *new);

/* Whether it is not empty, and has only bytes of the set. */
bool text_only(const char *text, const char *set);
/* Whether it is not UTF-8, or has a character of one of the ranges, each its first and its last. */
bool text_strays_into(const char *text, const uint32_t (*ranges)[2], size_t count);
bool text_ends(const char *text, const char *suffix);
size_t text_count(const char *text, char c);
size_t common_prefix(const char *a, const char *b);
