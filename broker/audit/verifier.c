/* The chain is checked in one pass and constant memory. At the first fault the checking stops, and
 * the lines after it go to the suspect. */
#include "broker/audit/verify.h"

#include "base/text.h"
#include "broker/audit/suspect.h"
#include "broker/audit/tail.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A restore adds one; a chain with more is refused. */
enum { BROKERS_MAX = 256 };

/* A signature costs as much as hashing 40 records, and a quiet broker signs every few. */
enum { SIGNATURES_ALWAYS = 1000, DEFER_RECORDS = 100 };

/* Records that were passed over, since their archive is absent. */
struct hole {
    int64_t first, through;
    struct hash_text before, last; /* the hashes of the record before it, and of its own last */
    int64_t archived_at;           /* the record that accounts for it */
};

struct verifier {
    struct trust *trust;
    struct finding found;
    struct hash_text hash; /* of the last good record */
    int64_t checkpoint_at; /* the newest, be it unchecked */
    struct suspect suspect;

    struct signing_key key;
    bool has_key;            /* not before a record names it, where the chain starts midway */
    bool trusted;            /* the key is pinned, or a trusted key announced it */
    int64_t first_untrusted; /* the first checkpoint since the last trusted one */
    char untrusted_key[KEY_ID_LEN + 1];

    struct buf holes; /* of struct hole */

    const json_t *head; /* NULL unless the chain is a store's */
    bool needs_head;    /* a record says that its store signs each commit */
    struct tail tail;

    bool may_defer;
    int64_t signatures;
    struct buf deferred; /* the newest checkpoint, while its signature is unchecked */

    char brokers[BROKERS_MAX][BROKER_ID_SIZE];
    size_t broker_count, next_kept;
};

static const struct hash_text no_hash = {
    "0000000000000000000000000000000000000000000000000000000000000000"};

bool verifier_new(struct trust *trust, struct verifier **out, struct err *err)
{
    struct verifier *verifier = calloc(1, sizeof *verifier);

    if (!verifier)
        return err_no_memory(err);
    verifier->trust = trust;
    verifier->hash = no_hash;
    verifier->found.pinned = trust->keys.len > 0;
    *out = verifier;
    return true;
}

void verifier_drop(struct verifier **slot)
{
    if (!*slot)
        return;
    buf_drop(&(*slot)->deferred);
    buf_drop(&(*slot)->holes);
    free(MOVE(*slot));
}

void verifier_hurry(struct verifier *verifier)
{
    verifier->may_defer = true;
}

void verifier_expect_gaps(struct verifier *verifier, const json_t *gaps)
{
    verifier->found.gaps = gaps;
}

void verifier_expect_head(struct verifier *verifier, const json_t *head)
{
    verifier->head = head;
    verifier->found.is_store = head != NULL;
}

static struct hole *hole_at(const struct verifier *v, size_t index)
{
    struct hole *all = (struct hole *)v->holes.data;

    return index < v->holes.len / sizeof *all ? &all[index] : NULL;
}

static bool knows_broker(const struct verifier *v, const char *broker)
{
    for (size_t i = 0; i < v->broker_count; i++)
        if (text_equal(v->brokers[i], broker))
            return true;
    return false;
}

static bool concerns(const struct verifier *v, const struct kept_checkpoint *kept)
{
    const char *only = v->trust->only_broker;

    return only ? text_equal(only, kept->broker) : knows_broker(v, kept->broker);
}

static bool note_broker(struct verifier *v, const char *broker)
{
    if (!broker || strlen(broker) >= BROKER_ID_SIZE || v->broker_count == BROKERS_MAX)
        return false;
    if (!knows_broker(v, broker))
        (void)snprintf(v->brokers[v->broker_count++], BROKER_ID_SIZE, "%s", broker);
    (void)snprintf(v->found.broker, sizeof v->found.broker, "%s", broker);
    return true;
}

static void use_key(struct verifier *v, const struct signing_key *key, bool vouched)
{
    bool same = memcmp(v->key.bytes, key->bytes, sizeof key->bytes) == 0;

    v->trusted = trust_pins(v->trust, key) || (v->trusted && (vouched || same));
    v->key = *key;
    v->has_key = true;
    if (!v->found.signed_through)
        memcpy(v->found.key_id, key->id, sizeof key->id);
}

/* After a hole, no record has named the key yet. It may be the one from before, or a pinned one. */
static void recall_key(struct verifier *v, const char *id)
{
    const struct signing_key *pinned = trust_find_key(v->trust, id);

    if (v->has_key)
        return;
    if (pinned)
        use_key(v, pinned, false);
    else
        v->has_key = v->key.id[0] && text_equal(id, v->key.id);
}

/* Takes over the broker and the key that a record names. */
static bool adopt(struct verifier *v, struct record *record, bool vouched)
{
    const json_t *fields = record_json(record);
    struct signing_key key;

    if (!signing_key_parse(reader_of_text(json_get_string(fields, "public_key")), &key) ||
        !text_equal(key.id, json_get_string(fields, "key_id")) ||
        !note_broker(v, json_get_string(fields, "broker")))
        return finding_fail(&v->found, DAMAGE_EDITED, record->seq,
                            "it does not name a valid broker and key");
    use_key(v, &key, vouched);
    return true;
}

static bool is_signed(const struct verifier *v, struct record *record, const char *label,
                      const char *last_key)
{
    const json_t *fields = record_json(record);
    AUTO(buf) message = {0};

    buf_printf(&message, "%s\n%s\n%" PRId64 "\n%.*s\n%s\n", label,
               json_get_string(fields, "broker") ?: "", record->seq, HASH_HEX_LEN, record->prev.at,
               json_get_string(fields, last_key) ?: "");
    return v->has_key &&
           signing_key_signed(&v->key, &message, json_get_string(fields, "signature"));
}

static bool checkpoint_is_signed(const struct verifier *v, struct record *record)
{
    return is_signed(v, record, "chit-checkpoint-v1", "time");
}

static bool recomputed(struct verifier *v, const struct record *record)
{
    return finding_fail(&v->found, DAMAGE_RECOMPUTED, record->seq,
                        "the hashes link but its signature is wrong, so one of records %" PRId64
                        " to %" PRId64 " was changed and the chain recomputed",
                        MAX(v->found.signed_through + 1, v->found.first), record->seq);
}

static bool check_rotation(struct verifier *v, struct record *record)
{
    const char *old = json_get_string(record_json(record), "old_key_id");

    recall_key(v, old);
    if (v->has_key && !text_equal(old, v->key.id))
        return finding_fail(&v->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "a new signing key is announced by another key than %s", v->key.id);
    if (v->has_key && !is_signed(v, record, "chit-key-v1", "public_key"))
        return recomputed(v, record);
    return adopt(v, record, v->has_key);
}

/* No later hash covers the newest checkpoint, so it may hold nothing that is not signed. */
static bool has_checkpoint_form(struct record *record)
{
    const json_t *fields = record_json(record);
    const char *broker = json_get_string(fields, "broker"), *id = json_get_string(fields, "key_id");
    const char *signature = json_get_string(fields, "signature");
    AUTO(buf) form = {0};

    if (!broker || !id || !signature)
        return false;
    buf_printf(&form,
               "{\"v\":1,\"seq\":%" PRId64 ",\"prev\":\"%.*s\",\"time\":\"%.*s\",\"event\":"
               "\"checkpoint\",\"broker\":\"%s\",\"key_id\":\"%s\",\"signature\":\"%s\"}",
               record->seq, HASH_HEX_LEN, record->prev.at, RECORD_TIME_LEN, record->time.at, broker,
               id, signature);
    return reader_is(record->bytes, buf_text(&form));
}

static bool check_signature(struct verifier *v, struct record *record)
{
    v->signatures++;
    if (!checkpoint_is_signed(v, record))
        return recomputed(v, record);
    if (!text_equal(json_get_string(record_json(record), "broker"), v->found.broker))
        return finding_fail(&v->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "it is not signed as broker %s", v->found.broker);
    v->found.signed_through = record->seq;
    memcpy(v->found.key_id, v->key.id, sizeof v->key.id);
    if (v->trusted) {
        v->first_untrusted = 0;
    } else if (!v->first_untrusted) {
        v->first_untrusted = record->seq;
        memcpy(v->untrusted_key, v->key.id, sizeof v->key.id);
    }
    return true;
}

static bool check_checkpoint(struct verifier *v, struct record *record)
{
    const char *id = json_get_string(record_json(record), "key_id");

    if (!has_checkpoint_form(record))
        return finding_fail(&v->found, DAMAGE_EDITED, record->seq,
                            "it does not have the form of a checkpoint");
    if (!v->has_key && !note_broker(v, json_get_string(record_json(record), "broker")))
        return finding_fail(&v->found, DAMAGE_EDITED, record->seq,
                            "it does not name a valid broker");
    v->checkpoint_at = record->seq;
    recall_key(v, id);
    if (!v->has_key)
        return true; /* a later checkpoint must cover this one */
    if (!text_equal(id, v->key.id))
        return finding_fail(&v->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "it is signed by key %.16s, but the broker's key is %s", id, v->key.id);
    buf_truncate(&v->deferred, 0);
    if (!v->may_defer || v->signatures < SIGNATURES_ALWAYS ||
        record->seq - v->found.signed_through >= DEFER_RECORDS)
        return check_signature(v, record);
    buf_add(&v->deferred, record->bytes.at, record->bytes.left);
    return !v->deferred.failed || check_signature(v, record);
}

/* Checks the newest checkpoint, if that was put off: before the key changes, and at the end. */
static bool settle(struct verifier *v)
{
    AUTO(record) record = record_of(reader_of_text(buf_text(&v->deferred)));
    bool ok = !v->deferred.len || check_signature(v, &record);

    buf_truncate(&v->deferred, 0);
    return ok;
}

static bool check_archive(struct verifier *v, struct record *record)
{
    const json_t *fields = record_json(record);
    const char *last_hash = json_get_string(fields, "last_hash");
    const int64_t through = json_get_integer(fields, "through");
    struct hole *hole;

    for (size_t i = 0; (hole = hole_at(v, i)); i++) {
        /* More may be archived than is missing: a removal was interrupted, or this is a later one.
         */
        if (!hole->archived_at &&
            (through > hole->through ||
             (through == hole->through && text_equal(last_hash, hole->last.text))))
            hole->archived_at = record->seq;
        if (through > 0 && through == hole->first - 1 && !text_equal(last_hash, hole->before.text))
            return finding_fail(&v->found, DAMAGE_EDITED, through,
                                "it is not the record that %" PRId64 " says was archived",
                                record->seq);
    }
    return v->has_key || adopt(v, record, false);
}

static bool rolled_back(struct verifier *v, int64_t seq)
{
    return finding_fail(&v->found, DAMAGE_ROLLED_BACK, seq,
                        "it is not the checkpoint that was kept, so the log was rolled back to an "
                        "earlier record and written anew");
}

static bool check_kept(struct verifier *v, const struct record *record)
{
    struct kept_checkpoint *kept;

    while ((kept = trust_checkpoint(v->trust, v->next_kept)) && kept->seq <= record->seq) {
        v->next_kept++;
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
        return settle(v) && adopt(v, record, false);
    if (record->type == EVENT_CHECKPOINT)
        return check_checkpoint(v, record);
    if (record->type == EVENT_BROKER_SIGNING_KEY)
        return settle(v) && check_rotation(v, record);
    return record->type != EVENT_BROKER_ARCHIVE || check_archive(v, record);
}

static bool check_trusted(struct verifier *v)
{
    return !v->found.pinned || !v->first_untrusted ||
           finding_fail(&v->found, DAMAGE_FOREIGN_KEY, v->first_untrusted,
                        "it is signed by key %s, which is not pinned and which no pinned key "
                        "announced in the records that were read",
                        v->untrusted_key);
}

/* No later hash covers what comes before a hole, so that must be signed by itself. */
static bool check_before_hole(struct verifier *v)
{
    const struct finding *found = &v->found;

    if (v->checkpoint_at != found->last)
        return finding_fail(
            &v->found, DAMAGE_UNSIGNED_TAIL, MAX(v->checkpoint_at + 1, found->first),
            "the archive that ends at record %" PRId64 " does not end in a checkpoint",
            found->last);
    if (!settle(v))
        return false;
    if (!found->pinned || (found->signed_through == found->last && !v->first_untrusted))
        return true;
    return finding_fail(
        &v->found, DAMAGE_FOREIGN_KEY, found->last,
        "its key is not pinned, and the archive after it, which would tie it to later "
        "records, is absent");
}

static bool follows_gap(struct verifier *v, const struct record *record)
{
    const json_t *gap;

    if (!v->found.gaps)
        return !v->found.first && record->seq > 1 && !record_links_to(record, &no_hash);
    while (json_get_bool(gap = json_array_get(v->found.gaps, v->found.gaps_passed), "damaged"))
        v->found.gaps_passed++;
    return json_get_integer(gap, "first") == v->found.last + 1 &&
           json_get_integer(gap, "through") == record->seq - 1;
}

/* Goes on at `record`, as if the records before it had been read. */
static bool cross_hole(struct verifier *v, const struct record *record)
{
    struct hole hole = {v->found.last + 1, record->seq - 1, v->hash};

    if (v->found.first && !check_before_hole(v))
        return false;
    memcpy(hole.last.text, record->prev.at, HASH_HEX_LEN);
    buf_add(&v->holes, &hole, sizeof hole);
    if (v->holes.failed)
        return finding_fail(&v->found, DAMAGE_REMOVED, hole.first,
                            "there is no memory to account for it");
    v->found.skipped += v->found.first ? hole.through - v->found.last : 0;
    v->found.last = hole.through;
    v->hash = hole.last;
    v->has_key = false;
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
        suspect_watch(&v->suspect, record);
        return false;
    }
    enum fault fault = check(v, record);
    if (!fault) {
        v->found.last = record->seq;
        v->hash = record_hash(record);
        return true;
    }
    v->suspect = suspect_of(fault, record, &v->found, &v->hash);
    v->suspect.is_signed = v->suspect.is_checkpoint && checkpoint_is_signed(v, record);
    return false;
}

static bool check_holes(struct verifier *v)
{
    const struct hole *hole;

    if (!v->found.first)
        return finding_fail(&v->found, DAMAGE_REMOVED, 1, "the log is empty");
    for (size_t i = 0; (hole = hole_at(v, i)); i++)
        if (!hole->archived_at || hole->archived_at > v->found.signed_through)
            return finding_fail(&v->found, DAMAGE_REMOVED, hole->first,
                                "the log %s at record %" PRId64
                                ", and no signed record says that those before were archived",
                                hole->first == 1 ? "starts" : "goes on", hole->through + 1);
    return true;
}

static bool is_in_hole(const struct verifier *v, int64_t seq)
{
    const struct hole *hole;

    for (size_t i = 0; (hole = hole_at(v, i)); i++)
        if (hole->first <= seq && seq <= hole->through)
            return true;
    return false;
}

static bool check_store_end(struct verifier *v)
{
    struct finding *found = &v->found;

    /* A record in the tail may name another key, which must not then vouch for that tail. */
    found->has_signed_head = v->needs_head && text_equal(v->key.id, found->key_id) &&
                             (v->trusted || !found->pinned) &&
                             head_is_signed(v->head, &v->key, found->broker, found->last, &v->hash);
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
    const struct kept_checkpoint *kept;

    if (!check_trusted(v))
        return false;
    for (size_t i = 0; (kept = trust_checkpoint(v->trust, i)); i++) {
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
    return !v->head || check_store_end(v);
}

/* A kept checkpoint among records that were not read proves nothing, and must not seem to. */
static void check_kept_were_read(struct verifier *v)
{
    struct kept_checkpoint *kept;
    int64_t newest = 0;

    for (size_t i = 0; (kept = trust_checkpoint(v->trust, i)); i++) {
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
    else if (settle(v) && check_holes(v))
        check_end(v, complete);
    check_kept_were_read(v);
    return v->found;
}
