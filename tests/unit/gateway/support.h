/* What the gateway's unit tests share. */
#pragma once

#include "broker/gateway/http/gate.h"
#include "broker/gateway/http/reply.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

/* Puts a request for https://forge.test through the gate. `headers` is "Name: value" lines. */
MUST_USE bool gated(const char *method, const char *target, const char *headers,
                    struct client_request *request, struct err *err);

/* Adds the filters that a reply in this coding gets. */
void add_reply_filters(struct body *body, enum coding coding, const struct mask *mask);
/* Feeds `wire` to them in pieces of 1 to `piece_max` bytes, and gathers what comes out. */
MUST_USE bool filtered(enum coding coding, const struct mask *mask, struct reader wire,
                       size_t piece_max, struct buf *out, struct err *err);

/* The same numbers on every run. */
size_t pick(size_t below);
