/* What an auditor brings to a verification: pinned keys, and checkpoints kept elsewhere. */
#pragma once

#include "broker/record/record.h"

#include <sodium.h>

enum { KEY_ID_LEN = 16, BROKER_ID_SIZE = 64 };

struct signing_key {
    uint8_t bytes[crypto_sign_PUBLICKEYBYTES];
    char id[KEY_ID_LEN + 1];
};

struct kept_checkpoint {
    int64_t seq;
    char broker[BROKER_ID_SIZE];
    struct hash_text prev;
    bool held;    /* the record with its seq is this checkpoint */
    bool reached; /* a verification met its broker */
};

/* A zeroed one is empty. */
struct trust {
    ARRAY(struct signing_key) keys;
    ARRAY(struct kept_checkpoint) checkpoints; /* by seq */
    const char *only_broker; /* in the fleet's log, each chain answers for its own checkpoints */
};

void trust_drop(struct trust *trust);

MUST_USE bool signing_key_parse(struct reader base64, struct signing_key *out);
bool signing_key_equal(const struct signing_key *a, const struct signing_key *b);
/* Whether `signature`, in base64, is the key's over `message`. */
bool signing_key_signed(const struct signing_key *key, const struct buf *message,
                        const char *signature);

/* A key in base64, or the name of a file with one on each line, plain or as `audit key --json`. */
MUST_USE bool trust_add_key(struct trust *trust, const char *text, struct err *err);
/* The pinned key with this id, or NULL. */
const struct signing_key *trust_find_key(const struct trust *trust, const char *id);

/* Takes every checkpoint in a file: saved ones, an export, or the broker's own log. */
MUST_USE bool trust_add_checkpoints(struct trust *trust, const char *path, struct err *err);
/* Fails if a kept checkpoint is of a broker that no verification met. */
MUST_USE bool trust_check_reached(const struct trust *trust, struct err *err);
