/* One record, as it is read back. Its first five members have a fixed form, so most work on the
 * chain needs no JSON tree: building one costs several times more than hashing the record. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

enum { HASH_HEX_LEN = 64, RECORD_TIME_LEN = 24 };

struct record {
    struct reader bytes; /* without the newline; borrowed */
    bool readable;       /* the next four are set only then */
    int64_t seq;
    struct reader prev, time, event;
    const char *broker; /* in the fleet's log, the broker that wrote it; otherwise NULL */
    bool stop;          /* a visitor sets this to end the reading */
    bool ends_push;     /* see push_follow */
    json_t *json;       /* see record_json */
};

struct record record_of(struct reader bytes);
void record_drop(struct record *record);
bool record_is(const struct record *record, const char *event);

/* Parsed at the first call, and borrowed. NULL if the bytes are not JSON. */
json_t *record_json(struct record *record);
/* Whether the text stands anywhere in the bytes: a quick test before parsing. */
bool record_mentions(const struct record *record, const char *text);

struct hash_text {
    char text[HASH_HEX_LEN + 1];
};

/* What the next record's `prev` must be. */
struct hash_text record_hash(const struct record *record);
bool record_links_to(const struct record *record, const struct hash_text *hash);
/* In decimal, as a key for an object. */
struct short_text seq_text(int64_t seq);
/* N for "l-N", otherwise 0. */
int64_t lease_number(const char *id);

/* "allowed", "refused", "failed", or NULL for a record that decides nothing. */
const char *record_outcome(struct record *record);
/* Whether a `deny` is of a user who may not use the task, and so no act of the task's. */
bool deny_is_of_stranger(const json_t *fields);
/* What happened, in a few words. It holds an agent's text: escape it for where it goes. */
void record_describe(struct record *record, struct buf *out);
/* NAME:key=value,... from the `template` and `params` of a record. */
void buf_add_scope(struct buf *out, const json_t *fields);
/* The `action` or `request` of a record, and its origin. */
void buf_add_request(struct buf *out, const json_t *fields);
