/* Reads the members of a request to either API. Each is optional, and leaves its output as it is
 * when it is missing. */
#pragma once

#include "base/err.h"

enum { REASON_MAX = 1000, GRANT_MEMBER_MAX = 4096, REQUEST_PORTS_MAX = 64 };

MUST_USE bool request_duration(const json_t *body, const char *key, int64_t *ms, struct err *err);
MUST_USE bool request_text(const json_t *body, const char *key, size_t max, const char **out,
                           struct err *err);
bool request_is_port(const json_t *value);
/* Only checks that it is an array of TCP ports. */
MUST_USE bool request_ports(const json_t *body, const char *key, struct err *err);
/* Only checks that it is an array of strings. */
MUST_USE bool request_texts(const json_t *body, const char *key, size_t max_count, struct err *err);
