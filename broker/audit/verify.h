/* Checks a chain, and names the first bad record and the kind of damage. */
#pragma once

#include "broker/audit/source.h"
#include "broker/audit/trust.h"

enum damage {
    DAMAGE_NONE,
    DAMAGE_EDITED,
    DAMAGE_REMOVED,
    DAMAGE_INSERTED,
    DAMAGE_REORDERED,
    DAMAGE_RECOMPUTED,
    DAMAGE_FOREIGN_KEY,
    DAMAGE_UNSIGNED_TAIL,
    DAMAGE_FORGED_TAIL,
    DAMAGE_CUT,
    DAMAGE_ROLLED_BACK,
    DAMAGE_INDEX,
    DAMAGE_ROWS,
};

struct finding {
    enum damage damage;
    int64_t seq; /* the first bad record */
    char detail[320];
    int64_t first, last;    /* the records that were read and found in order */
    int64_t signed_through; /* the newest good checkpoint */
    int64_t kept;           /* kept checkpoints that the chain holds */
    int64_t skipped;        /* records between `first` and `last` that are in gaps */
    const json_t *gaps;     /* borrowed from the source; may be NULL */
    size_t gaps_passed;     /* how many of them the reading has come past */
    bool pinned;
    bool is_store;
    bool has_signed_head; /* the store's last commit signs all that was read, and its rows */
    char broker[BROKER_ID_SIZE], key_id[KEY_ID_LEN + 1]; /* that signed the newest checkpoint */
};

/* Sets the damage, and returns false. */
PRINTF(4, 5)
bool finding_fail(struct finding *finding, enum damage damage, int64_t seq, const char *fmt, ...);
/* The fields of `verify --json`, with `summary` and `notes` for people. */
json_t *finding_to_json(const struct finding *finding);
/* Whether it found no damage, but some records are absent or signed by nothing. */
bool finding_is_partial(const struct finding *finding);
/* True for no damage; otherwise ERR_DAMAGED. */
MUST_USE bool finding_check(const struct finding *finding, struct err *err);

/* Verifies one chain of a source, indexes included. `broker` picks it in the fleet's log. `visit`
 * may be NULL; it sees every line, also past the damage. False only if the check could not run. */
MUST_USE bool audit_verify(struct source *source, const char *broker, struct trust *trust,
                           record_visit *visit, void *context, struct finding *out,
                           struct err *err);
/* The same for a database, with no pinned key; damage is ERR_DAMAGED. */
MUST_USE bool audit_verify_database(const char *path, struct err *err);
/* Only its records: not its signed head, nor its rows. */
MUST_USE bool audit_verify_records(const char *path, struct err *err);

/* The verifier itself, fed line by line. It borrows `trust`. */
struct verifier;

MUST_USE bool verifier_new(struct trust *trust, struct verifier **out, struct err *err);
void verifier_drop(struct verifier **slot);
/* Lets it skip, in a long log, signatures that a later one by the same key covers. Whether the
 * chain passes stays the same, unless the key's own holder damaged it; the record named may be
 * later. */
void verifier_hurry(struct verifier *verifier);
/* The chain starts at record 1 and lacks nothing but these gaps of a source, which it borrows. */
void verifier_expect_gaps(struct verifier *verifier, const json_t *gaps);
/* The chain is a store's, and is fed up to this head of audit_head, which it borrows. */
void verifier_expect_head(struct verifier *verifier, const json_t *head);
/* False once there is a fault. Lines after it still help to tell its kind. */
bool verifier_add(struct verifier *verifier, struct record *record);
/* `complete`: the chain must end in a checkpoint. More lines may be added after a pass. */
struct finding verifier_finish(struct verifier *verifier, bool complete);
