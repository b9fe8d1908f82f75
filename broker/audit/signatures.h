/* The verifier's part that follows a chain's brokers and keys, and checks what they signed. Each
 * check that fails sets the damage in `found`. */
#pragma once

#include "broker/audit/finding.h"

/* A restore adds one; a chain with more is refused. */
enum { BROKERS_MAX = 256 };

struct signatures {
    const struct trust *trust;
    struct finding *found;

    struct signing_key key;
    bool has_key;            /* false until a record names it, if the chain starts midway */
    bool trusted;            /* the key is pinned, or a trusted key announced it */
    int64_t first_untrusted; /* the first checkpoint since the last trusted one */
    char untrusted_key[KEY_ID_LEN + 1];

    int64_t checkpoint_at; /* the seq of the newest checkpoint, checked or not */
    int64_t checked;       /* how many signatures of checkpoints were checked */
    bool may_defer;
    struct buf deferred; /* the newest checkpoint, while its signature is unchecked */

    char brokers[BROKERS_MAX][BROKER_ID_SIZE];
    size_t broker_count;
};

/* Takes over the broker and the key that a record names. `vouched`: the old key signed that. */
bool signatures_adopt_key(struct signatures *s, struct record *record, bool vouched);
bool signatures_check_rotation(struct signatures *s, struct record *record);
bool signatures_check_checkpoint(struct signatures *s, struct record *record);
/* Checks the newest checkpoint, if that was put off: before the key changes, and at the end. */
bool signatures_settle(struct signatures *s);

/* These only ask, and set no damage. */
bool signatures_know_broker(const struct signatures *s, const char *broker);
bool signatures_cover_checkpoint(const struct signatures *s, struct record *record);
