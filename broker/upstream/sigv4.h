/* AWS Signature Version 4. libcurl has a signer too, but that of 7.88 gets queries, paths and
 * repeated headers wrong. */
#pragma once

#include "base/clock.h"
#include "base/text.h"

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"

enum { SIGV4_PARAMS_MAX = 1000 };

struct sigv4_header {
    const char *name, *value;
};

struct sigv4_request {
    const char *method;
    const char *path, *query;           /* as on the wire */
    const struct sigv4_header *headers; /* those to sign, with Host and X-Amz-Date */
    size_t header_count;
    const char *payload_hash; /* hex, or a marker such as UNSIGNED-PAYLOAD */
    const char *time;         /* the value of X-Amz-Date */
    const char *region, *service;
    const char *key_id, *secret_key;
};

/* Appends the value of the Authorization header. */
MUST_USE bool sigv4_sign(const struct sigv4_request *request, struct buf *out, struct err *err);

/* 20300101T100000Z */
struct short_text sigv4_time(int64_t unix_ms);
void sigv4_add_hash(struct buf *out, struct reader bytes);
/* Decodes one NAME=VALUE of a query or a form into the emptied buffers. A plus is a space. */
MUST_USE bool sigv4_decode_param(struct reader param, struct buf *name, struct buf *value,
                                 struct err *err);

/* Whether the text can be a region or a service in a signature's scope. */
bool aws_is_scope_word(struct reader text);
/* Whether a host is under one of AWS's own domains; if so, *rest is what stands before it. */
bool aws_owns_host(struct reader host, struct reader *rest);
