/* Checks a chain line by line, and names the first bad record and the kind of damage. */
#pragma once

#include "broker/audit/finding.h"

struct verifier;

/* The verifier borrows what these point to. */
struct verifier_terms {
    struct trust *trust;
    const struct gap_list *gaps;   /* unless NULL, the chain lacks only these since record 1 */
    const struct chain_head *head; /* unless NULL, the chain is a store's, and is fed up to here */
    /* Lets it skip, in a long log, signatures that a later one by the same key covers. Whether the
     * chain passes stays the same, unless the key's own holder damaged it; the record named may be
     * later. */
    bool may_skip_signatures;
    record_visit *next; /* unless NULL, verifier_visit passes every line on to it, with `context` */
    void *context;
};

struct verifier *verifier_new(struct verifier_terms terms);
void verifier_drop(struct verifier **slot);
/* False once there is a fault. Lines after it still help to tell its kind. */
bool verifier_add(struct verifier *verifier, struct record *record);
/* verifier_add as a visitor. It reads on after a fault. */
record_visit verifier_visit;
/* `complete`: the chain must end in a checkpoint. More lines may be added after a pass. */
struct finding verifier_finish(struct verifier *verifier, bool complete);
