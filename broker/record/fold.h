/* The one fold from records to what they are about. A reader gives it the records of one chain in
 * order, and it keeps each subject for as long as a later record can change it:
 *
 *   subject      begun by                  ended by
 *   task         task.create               task.end, broker.restore
 *   grant        task.create, grant.add    its task's end
 *   lease        issue                     revoke, expire, its task's end
 *   use          use                       result
 *   approval     approval.request          any other approval.*
 *   credential   any credential.*          one after which it cannot work
 *
 * A `direct` grant or lease stays open past its end, until the credentials that it handed out have
 * ended too. The reader says what to follow, and so bounds the memory. */
#pragma once

#include "base/arena.h"
#include "base/index.h"
#include "base/list.h"
#include "broker/record/record.h"

enum subject_type {
    SUBJECT_TASK,
    SUBJECT_GRANT,
    SUBJECT_LEASE,
    SUBJECT_USE,
    SUBJECT_APPROVAL,
    SUBJECT_CREDENTIAL,
    SUBJECT_TYPES,
};

enum credential_fate { FATE_DEAD, FATE_MAY_EXIST, FATE_REVOCABLE, FATE_IRREVOCABLE, FATE_REVOKED };

struct record_counts {
    int64_t leases, uses, refusals;
};

/* Times are as records write them. A string that no record gave is NULL. */
struct subject {
    enum subject_type type;
    struct arena arena;

    /* From the record that began it. A grant has the user and the expiry of its task. */
    int64_t seq; /* 0 for a task that is only named by later records */
    const char *broker, *began_at, *expires_at;
    const char *task, *parent, *grant, *template, *secret, *user, *reason;
    struct field_number uid;

    bool is_over;
    bool is_open;        /* a later record may still change it */
    enum event ended_by; /* also set while a grant is suspended */
    char *ended_at, *end_reason;
    char *approver; /* all who approved, joined by ", "; of an approval, who answered */

    /* For a grant or a lease. */
    const char *scope, *delivery;
    struct record_counts counts;
    bool is_direct;
    bool has_unrecorded_uses;
    struct list handed_out; /* the credentials that have not ended */

    /* For a credential, and for a grant or a lease that has handed one out. */
    bool has_usable_until;
    char *usable_until; /* NULL if no end is known */
    enum credential_fate fate;

    struct list members; /* of a task: its grants and leases, by their `sibling` */
    struct list sibling, node;

    /* The reader's own. */
    void *notes;  /* allocated from `arena` */
    json_t *kept; /* released with the subject */
    bool is_held; /* it stays after it has closed, until fold_forget */

    char id[]; /* for a use, its seq */
};

/* Zeroed but for the first two, it is empty. */
struct fold {
    bool follows[SUBJECT_TYPES];
    /* Whether to follow this new subject too. `terms` are the fields of `record`, or those of one
     * of its `grants`. */
    bool (*begin)(struct fold *fold, struct subject *subject, const struct fields *terms);

    struct record *record; /* the latest; borrowed, and valid only during fold_add */
    /* What the latest record is about, by type. The ones that it closed are still here. */
    struct subject *about[SUBJECT_TYPES];
    /* Both are oldest first, by `node`. The closed ones are freed by the next fold_add. */
    struct list open, closed;
    struct list tasks; /* by `sibling` */
    struct index by_id[SUBJECT_TYPES];
};

void fold_drop(struct fold *fold);
void fold_add(struct fold *fold, struct record *record);
/* Closes all that is still open, since the chain ends here. */
void fold_finish(struct fold *fold);

/* The open subject with this id, or NULL. Accepts a NULL id. */
struct subject *fold_find(const struct fold *fold, enum subject_type type, const char *id);
/* Whether the record may be about an open grant, or an open lease. It is not parsed for that. */
bool fold_may_concern(const struct fold *fold, enum subject_type type, const struct record *record);
/* Frees a subject, open or not. */
void fold_forget(struct fold *fold, struct subject *subject);

void record_counts_add(struct record_counts *counts, struct record *record);
