/* The gate's check of a request's header fields. */
#pragma once

#include "base/err.h"
#include "broker/gateway/http/headers.h"

enum {
    REQUEST_HEAD_MAX = 32 << 10, /* the target and all header fields */
    REQUEST_HEADERS_MAX = 100,
};

MUST_USE bool gate_check_headers(const struct headers *headers, size_t target_len, struct err *err);
void gate_remove_consumed_headers(struct headers *headers);
