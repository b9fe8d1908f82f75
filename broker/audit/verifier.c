/* The chain is checked in one pass and constant memory. At the first fault the checking stops, and
 * the lines after it go to the suspect. */
#include "broker/audit/verifier.h"

#include "base/text.h"
#include "broker/audit/signatures.h"
#include "broker/audit/suspect.h"
#include "store/head.h"

#include <inttypes.h>
#include <sys/param.h>

/* Records that were passed over, since their archive is absent. */
struct hole {
    int64_t first, through;
    struct hash_text before, last; /* the hashes of the record before it, and of its own last */
    int64_t archived_at;           /* the record that accounts for it */
};

/* The records after a store's newest checkpoint. In format 2 the signed head vouches for them. In
 * format 1 there is only what a broker is known to do, which a careful forger can imitate. */
struct tail {
    int64_t impossible; /* the first record that no broker leaves without a checkpoint, or 0 */
    const char *why;
    int seconds;                  /* in how many different seconds this run of the broker wrote */
    char second[RECORD_TIME_LEN]; /* the latest of them */
};

/* A broker signs within a second. After a freeze, an outage or a step of the clock it signs at
 * once, so each of those counts as one more second, however long it was. */
enum { SECONDS_MAX = 10, SECOND_LEN = sizeof "2030-01-01T00:00:00" - 1 };

struct verifier {
    struct verifier_terms terms;
    struct finding found;
    struct hash_text hash; /* of the last good record */
    struct signatures signatures;
    struct suspect suspect;
    ARRAY(struct hole) holes;
    size_t next_kept; /* the first kept checkpoint that the reading has not come to */
    bool needs_head;  /* a record says that its store signs each commit */
    struct tail tail;
};

static const struct hash_text no_hash = {
    "0000000000000000000000000000000000000000000000000000000000000000"};

struct verifier *verifier_new(struct verifier_terms terms)
{
    struct verifier *v = NEW(verifier);

    v->terms = terms;
    v->hash = no_hash;
    v->found = (struct finding){
        .gaps = terms.gaps, .pinned = terms.trust->keys.count > 0, .is_store = terms.head != NULL};
    v->signatures =
        (struct signatures){terms.trust, &v->found, .may_defer = terms.may_skip_signatures};
    return v;
}

void verifier_drop(struct verifier **slot)
{
    if (!*slot)
        return;
    buf_drop(&(*slot)->signatures.deferred);
    free((*slot)->holes.at);
    free(MOVE(*slot));
}

static bool concerns(const struct verifier *v, const struct kept_checkpoint *kept)
{
    const char *only = v->terms.trust->only_broker;

    return only ? text_equal(only, kept->broker)
                : signatures_know_broker(&v->signatures, kept->broker);
}

static bool check_archive(struct verifier *v, struct record *record)
{
    const json_t *fields = record_json(record);
    const char *last_hash = json_get_string(fields, "last_hash");
    const int64_t through = json_get_integer(fields, "through");
    struct hole *hole = v->holes.at;

    for (size_t i = 0; i < v->holes.count; i++, hole++) {
        /* More may be archived than is missing, after an interrupted removal or a later one. */
        if (!hole->archived_at &&
            (through > hole->through ||
             (through == hole->through && text_equal(last_hash, hole->last.text))))
            hole->archived_at = record->seq;
        if (through > 0 && through == hole->first - 1 && !text_equal(last_hash, hole->before.text))
            return finding_fail(&v->found, DAMAGE_EDITED, through,
                                "it is not the record that %" PRId64 " says was archived",
                                record->seq);
    }
    return v->signatures.has_key || signatures_adopt_key(&v->signatures, record, false);
}

static bool rolled_back(struct verifier *v, int64_t seq)
{
    return finding_fail(&v->found, DAMAGE_ROLLED_BACK, seq,
                        "it is not the checkpoint that was kept, so the log was rolled back to an "
                        "earlier record and written anew");
}

static bool check_kept(struct verifier *v, const struct record *record)
{
    const struct trust *trust = v->terms.trust;

    while (v->next_kept < trust->checkpoints.count &&
           trust->checkpoints.at[v->next_kept].seq <= record->seq) {
        struct kept_checkpoint *kept = &trust->checkpoints.at[v->next_kept++];

        if (kept->seq < record->seq)
            continue;
        kept->held = record->type == EVENT_CHECKPOINT && record_links_to(record, &kept->prev);
        if (!concerns(v, kept))
            continue; /* check_end judges it, if a later record names its broker */
        if (!kept->held)
            return rolled_back(v, record->seq);
        v->found.kept++;
    }
    return true;
}

static void tail_add(struct tail *tail, const struct record *record)
{
    if (record->type == EVENT_CHECKPOINT)
        *tail = (struct tail){0};
    if (record->type == EVENT_CHECKPOINT || tail->impossible)
        return;
    /* A broker may be killed again and again before it has signed anything. */
    if (record->type == EVENT_BROKER_START)
        tail->seconds = 0;
    tail->seconds += memcmp(tail->second, record->time.at, SECOND_LEN) != 0;
    memcpy(tail->second, record->time.at, SECOND_LEN);
    /* These share a transaction with a checkpoint, also on a full disk. */
    if (record->type == EVENT_BROKER_INIT || record->type == EVENT_BROKER_RESTORE ||
        record->type == EVENT_BROKER_STOP || record->type == EVENT_BROKER_SIGNING_KEY ||
        record->type == EVENT_TASK_END)
        tail->why = "a broker writes such a record only together with a checkpoint";
    else if (tail->seconds > SECONDS_MAX)
        tail->why = "a broker would have signed them long before";
    if (tail->why)
        tail->impossible = record->seq;
}

static bool names_format(const struct record *record)
{
    return record->type == EVENT_BROKER_INIT || record->type == EVENT_BROKER_UPGRADE ||
           record->type == EVENT_BROKER_RESTORE || record->type == EVENT_BROKER_ARCHIVE;
}

static bool check_content(struct verifier *v, struct record *record)
{
    v->needs_head |= names_format(record) && json_get_integer(record_json(record), "format") > 1;
    tail_add(&v->tail, record);
    if (record->seq == 1 && record->type != EVENT_BROKER_INIT)
        return finding_fail(&v->found, DAMAGE_EDITED, 1, "a chain must start with broker.init");
    if (record->seq == 1 || record->type == EVENT_BROKER_RESTORE)
        return signatures_settle(&v->signatures) &&
               signatures_adopt_key(&v->signatures, record, false);
    if (record->type == EVENT_CHECKPOINT)
        return signatures_check_checkpoint(&v->signatures, record);
    if (record->type == EVENT_BROKER_SIGNING_KEY)
        return signatures_settle(&v->signatures) &&
               signatures_check_rotation(&v->signatures, record);
    return record->type != EVENT_BROKER_ARCHIVE || check_archive(v, record);
}

/* No later hash covers what comes before a hole, so that must be signed by itself. */
static bool check_before_hole(struct verifier *v)
{
    const struct finding *found = &v->found;

    if (v->signatures.checkpoint_at != found->last)
        return finding_fail(
            &v->found, DAMAGE_UNSIGNED_TAIL, MAX(v->signatures.checkpoint_at + 1, found->first),
            "the archive that ends at record %" PRId64 " does not end in a checkpoint",
            found->last);
    if (!signatures_settle(&v->signatures))
        return false;
    if (!found->pinned || (found->signed_through == found->last && !v->signatures.first_untrusted))
        return true;
    return finding_fail(
        &v->found, DAMAGE_FOREIGN_KEY, found->last,
        "its key is not pinned, and the archive after it, which would tie it to later "
        "records, is absent");
}

static bool follows_gap(struct verifier *v, const struct record *record)
{
    const struct gap_list *gaps = v->found.gaps;
    size_t *next = &v->found.gaps_passed;

    if (!gaps)
        return !v->found.first && record->seq > 1 && !record_links_to(record, &no_hash);
    while (*next < gaps->count && gaps->at[*next].is_damaged)
        ++*next;
    return *next < gaps->count && gaps->at[*next].first == v->found.last + 1 &&
           gaps->at[*next].through == record->seq - 1;
}

/* Goes on at `record`, as if the records before it had been read. */
static bool cross_hole(struct verifier *v, const struct record *record)
{
    struct hole hole = {v->found.last + 1, record->seq - 1, v->hash};

    if (v->found.first && !check_before_hole(v))
        return false;
    memcpy(hole.last.text, record->prev.at, HASH_HEX_LEN);
    ARRAY_ADD(&v->holes, hole);
    v->found.skipped += v->found.first ? hole.through - v->found.last : 0;
    v->found.last = hole.through;
    v->hash = hole.last;
    v->signatures.has_key = false;
    v->found.gaps_passed++;
    return true;
}

static enum fault check(struct verifier *v, struct record *record)
{
    if (!record->readable)
        return FAULT_UNREADABLE;
    if (follows_gap(v, record) && !cross_hole(v, record))
        return FAULT_HOLE;
    v->found.first = v->found.first ?: v->found.last + 1;
    if (record->seq != v->found.last + 1)
        return FAULT_SEQ;
    if (!record_links_to(record, &v->hash))
        return FAULT_LINK;
    return check_content(v, record) && check_kept(v, record) ? FAULT_NONE : FAULT_CONTENT;
}

bool verifier_add(struct verifier *v, struct record *record)
{
    if (v->suspect.fault) {
        suspect_watch(&v->suspect, &v->found, record);
        return false;
    }
    enum fault fault = check(v, record);
    if (!fault) {
        v->found.last = record->seq;
        v->hash = record_hash(record);
        return true;
    }
    const bool is_checkpoint = record->type == EVENT_CHECKPOINT;
    v->suspect = (struct suspect){
        .fault = fault,
        .before = v->hash,
        .seq = record->seq,
        .hash = record_hash(record),
        .links = record_links_to(record, &v->hash),
        .is_checkpoint = is_checkpoint,
        .is_signed = is_checkpoint && signatures_cover_checkpoint(&v->signatures, record),
    };
    return false;
}

bool verifier_visit(void *verifier, struct record *record, struct err *err)
{
    const struct verifier_terms *terms = &((struct verifier *)verifier)->terms;

    verifier_add(verifier, record);
    return !terms->next || terms->next(terms->context, record, err);
}

static bool check_holes(struct verifier *v)
{
    const struct hole *hole = v->holes.at;

    if (!v->found.first)
        return finding_fail(&v->found, DAMAGE_REMOVED, 1, "the log is empty");
    for (size_t i = 0; i < v->holes.count; i++, hole++)
        if (!hole->archived_at || hole->archived_at > v->found.signed_through)
            return finding_fail(&v->found, DAMAGE_REMOVED, hole->first,
                                "the log %s at record %" PRId64
                                ", and no signed record says that those before were archived",
                                hole->first == 1 ? "starts" : "goes on", hole->through + 1);
    return true;
}

static bool is_in_hole(const struct verifier *v, int64_t seq)
{
    const struct hole *hole = v->holes.at;

    for (size_t i = 0; i < v->holes.count; i++, hole++)
        if (hole->first <= seq && seq <= hole->through)
            return true;
    return false;
}

/* Whether the store's head is the chain's own key's word that the last commit ended here. */
static bool has_signed_head(const struct verifier *v)
{
    const struct chain_head *head = v->terms.head;
    const struct signing_key *key = &v->signatures.key;
    const struct finding *found = &v->found;
    struct signing_key named;
    AUTO(buf) message = {0};

    /* A record in the tail may name another key, which must not then vouch for that tail. */
    if (!text_equal(key->id, found->key_id) || (found->pinned && !v->signatures.trusted))
        return false;
    head_add_message(&message, found->broker, found->last, v->hash.text, head->rows);
    /* `chit audit key` prints what the store names, so that must be the chain's. */
    return text_equal(head->broker, found->broker) &&
           signing_key_parse(reader_of_text(head->public_key), &named) &&
           signing_key_equal(&named, key) && signing_key_signed(key, &message, head->signature);
}

static bool check_store_end(struct verifier *v)
{
    struct finding *found = &v->found;

    found->has_signed_head = v->needs_head && has_signed_head(v);
    if (found->has_signed_head)
        return true;
    if (!v->needs_head)
        return !v->tail.impossible ||
               finding_fail(&v->found, DAMAGE_FORGED_TAIL, found->signed_through + 1,
                            "no checkpoint signs records %" PRId64 " to %" PRId64
                            ", and at record %" PRId64 " %s",
                            found->signed_through + 1, found->last, v->tail.impossible,
                            v->tail.why);
    if (found->signed_through < found->last)
        return finding_fail(
            &v->found, DAMAGE_FORGED_TAIL, found->signed_through + 1,
            "no checkpoint signs records %" PRId64 " to %" PRId64
            ", and the store's signed head is not theirs, so no broker left them so",
            found->signed_through + 1, found->last);
    return finding_fail(
        &v->found, DAMAGE_CUT, found->last + 1,
        "the audit chain ends at record %" PRId64
        ", but the store's signed head does not: its tail was cut, or the head was changed",
        found->last);
}

static bool check_end(struct verifier *v, bool complete)
{
    const struct finding *found = &v->found;
    const struct kept_checkpoint *kept = v->terms.trust->checkpoints.at;

    if (found->pinned && v->signatures.first_untrusted)
        return finding_fail(&v->found, DAMAGE_FOREIGN_KEY, v->signatures.first_untrusted,
                            "it is signed by key %s, which is not pinned and which no pinned key "
                            "announced in the records that were read",
                            v->signatures.untrusted_key);
    for (size_t i = 0; i < v->terms.trust->checkpoints.count; i++, kept++) {
        if (!concerns(v, kept) || (!kept->held && is_in_hole(v, kept->seq)))
            continue;
        if (kept->seq > found->last)
            return finding_fail(&v->found, DAMAGE_CUT, found->last + 1,
                                "the log ends at record %" PRId64 ", but checkpoint %" PRId64
                                " was kept: its tail was cut, or it was rolled back",
                                found->last, kept->seq);
        if (!kept->held)
            return rolled_back(v, kept->seq);
    }
    if (!found->signed_through || (complete && found->signed_through < found->last))
        return finding_fail(&v->found, DAMAGE_UNSIGNED_TAIL, found->signed_through + 1,
                            "no checkpoint signs records %" PRId64 " to %" PRId64,
                            found->signed_through + 1, found->last);
    return !v->terms.head || check_store_end(v);
}

/* A kept checkpoint among records that were not read proves nothing, and must not seem to. */
static void check_kept_were_read(struct verifier *v)
{
    struct kept_checkpoint *kept = v->terms.trust->checkpoints.at;
    int64_t newest = 0;

    for (size_t i = 0; i < v->terms.trust->checkpoints.count; i++, kept++) {
        if (concerns(v, kept)) {
            kept->reached = true;
            newest = kept->seq;
        }
    }
    if (newest && !v->found.damage && !v->found.kept)
        finding_fail(&v->found, DAMAGE_REMOVED, newest,
                     "the kept checkpoint is not among the records that were read, which start at "
                     "%" PRId64,
                     v->found.first);
}

struct finding verifier_finish(struct verifier *v, bool complete)
{
    if (v->suspect.fault)
        suspect_explain(&v->suspect, &v->found);
    else if (signatures_settle(&v->signatures) && check_holes(v))
        check_end(v, complete);
    check_kept_were_read(v);
    return v->found;
}
