/* Names the damage behind a chain's first fault. The lines after it tell a removal from a swap, and
 * which of two records that do not link is the changed one. */
#pragma once

#include "broker/audit/finding.h"

enum fault { FAULT_NONE, FAULT_UNREADABLE, FAULT_SEQ, FAULT_LINK, FAULT_CONTENT, FAULT_HOLE };

/* The line at which checking stopped, and what came after it. */
struct suspect {
    enum fault fault;
    struct hash_text before; /* of the last good line */
    int64_t seq;
    struct hash_text hash;
    bool links; /* its `prev` was right */
    bool is_checkpoint, is_signed;
    int64_t followers;
    bool next_links;     /* the line after it holds its hash */
    bool expected_later; /* the record that belonged in its place came later */
    bool repeated_later; /* its seq came again */
    int64_t highest_later;
    bool first_later; /* the seq of the first line came again */
};

/* Takes note of a line after it. `found` has the good records before it. */
void suspect_watch(struct suspect *s, const struct finding *found, const struct record *record);
/* Sets the damage, unless `found` already has the best account of it. Returns false. */
bool suspect_explain(const struct suspect *s, struct finding *found);
