/* The records of a store after its newest checkpoint, and whether a broker can have left them. */
#pragma once

#include "broker/audit/source.h"
#include "broker/audit/trust.h"

/* A zeroed one is empty. */
struct tail {
    int64_t impossible; /* the first record that no broker leaves without a checkpoint, or 0 */
    const char *why;
    int seconds;                  /* in how many different ones this run of the broker wrote */
    char second[RECORD_TIME_LEN]; /* the latest of them */
};

/* Takes each record of the chain in turn. */
void tail_add(struct tail *tail, const struct record *record);

/* Whether `head` is this key's word that the broker's last commit ended
 * with this record. */
bool head_is_signed(const struct chain_head *head, const struct signing_key *key,
                    const char *broker, int64_t seq, const struct hash_text *hash);
