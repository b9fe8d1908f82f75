#include "broker/audit/ship.h"

#include "base/text.h"
#include "broker/audit/source_archives.h"
#include "broker/audit/source_local.h"
#include "broker/audit/verifier.h"
#include "store/fleet.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum { BATCH_BYTES = 256 << 10 };

#define EVIDENCE_HINT                                                                              \
    "nothing more is shipped; keep both copies, and compare `chit audit export` with "             \
    "`chit audit export --from URL --broker ID`"

struct shipper {
    struct ship_order order;
    struct source *local; /* with its archives; NULL until a round has looked for them */
    struct fleet *fleet;
    struct trust no_trust;
    struct verifier *verifier;
    struct chain_head head; /* the local head at the start of the round */
    json_t *restores; /* the `broker.restore` records, each of which starts a broker's share */
    int64_t checked;  /* the local chain is whole up to here */
    int64_t shipped;  /* the fleet's log is known to have it up to here */
    int64_t missing;  /* the last of the records that this round needed and did not find, or 0 */
    char *closed_archive; /* the file with missing records, while this user may not read it */
    struct err closed;    /* what to say of that file */
    bool damaged;
};

/* The records that one broker id wrote. */
struct share {
    struct shipper *shipper;
    const char *broker;
    int64_t first, last;
    int64_t central_seq; /* its newest record in the fleet's log, or 0 */
    struct buf central;
    int64_t reached; /* the last local record read, or 0 */
    struct buf batch;
    int64_t batch_records;
    struct shipment *total;
};

static void share_drop(struct share *share)
{
    buf_drop(&share->central);
    buf_drop(&share->batch);
}

static void forget_progress(struct shipper *shipper)
{
    verifier_drop(&shipper->verifier);
    json_array_clear(shipper->restores);
    shipper->checked = shipper->shipped = 0;
    shipper->damaged = false;
}

bool shipper_new(const struct ship_order *order, struct shipper **out, struct err *err)
{
    AUTO(shipper) *shipper = NEW(shipper);

    *shipper = (struct shipper){*order, .restores = json_array()};
    if (!fleet_open(order->url, &shipper->fleet, err))
        return false;
    *out = MOVE(shipper);
    return true;
}

void shipper_drop(struct shipper **slot)
{
    if (!*slot)
        return;
    source_drop(&(*slot)->local);
    free((*slot)->closed_archive);
    fleet_drop(&(*slot)->fleet);
    verifier_drop(&(*slot)->verifier);
    json_decref((*slot)->restores);
    free(MOVE(*slot));
}

static bool differs(struct err *err, const char *broker, const char *how, int64_t seq)
{
    return err_set(err, ERR_DAMAGED, EVIDENCE_HINT,
                   "the history of broker %s differs from what was shipped: %s %" PRId64, broker,
                   how, seq);
}

static bool check_record(void *context, struct record *record, UNUSED struct err *err)
{
    struct shipper *shipper = context;

    shipper->damaged = !verifier_add(shipper->verifier, record);
    if (shipper->damaged)
        return true;
    shipper->checked = record->seq;
    if (record->type == EVENT_BROKER_RESTORE)
        json_array_append(shipper->restores, record_json(record));
    return true;
}

/* Starts afresh when the archives are looked for, or a restore has put another chain there. */
static bool read_local_head(struct shipper *shipper, struct err *err)
{
    struct chain_head head;

    if (!shipper->local) {
        AUTO(source) *chain = source_local(shipper->order.socket, shipper->order.database);

        if (!source_add_archives(chain, shipper->order.archives, true, err))
            return false;
        shipper->local = MOVE(chain);
        forget_progress(shipper);
    }
    if (!source_head(shipper->local, &head, err))
        return false;
    if (!text_equal(head.broker, shipper->head.broker))
        forget_progress(shipper);
    shipper->head = head;
    if (!shipper->verifier)
        shipper->verifier = verifier_new(
            (struct verifier_terms){&shipper->no_trust, &shipper->local->gaps, &shipper->head});
    return true;
}

static bool check_local(struct shipper *shipper, struct err *err)
{
    int64_t last = shipper->head.last;
    const struct audit_query range = {.after = shipper->checked, .through = last, .raw = true};

    if (last < shipper->checked)
        return differs(err, shipper->head.broker, "it was rolled back to record", last);
    if (last > shipper->checked && !source_read(shipper->local, &range, check_record, shipper, err))
        return false;
    if (!shipper->damaged && last && last == range.after)
        return true;
    struct finding finding = verifier_finish(shipper->verifier, false);
    return finding_check(&finding, err) ||
           err_prefix(err, "the local log differs from what its broker wrote");
}

static bool flush(struct share *share, struct err *err)
{
    if (share->batch.len &&
        !fleet_append(share->shipper->fleet, share->broker, share->batch.data, err))
        return false;
    share->total->records += share->batch_records;
    share->batch_records = 0;
    buf_truncate(&share->batch, 0);
    return true;
}

static bool not_shipped(struct shipper *shipper, int64_t first, int64_t last, struct err *err)
{
    shipper->missing = last;
    return err_set(err, ERR_NOT_FOUND, "put the archive back, or name it with --archive",
                   "records %" PRId64 " to %" PRId64 " were archived before they were shipped",
                   first, last);
}

static bool not_shipped_first(struct shipper *shipper, int64_t first, int64_t last, struct err *err)
{
    return not_shipped(shipper, first, last, err) ||
           err_hint(err, "name the archive with --archive, or leave them out of the fleet's log "
                         "for good with --skip-archived");
}

/* The first record read is the newest central one, or the one after it if that was archived. */
static bool join(struct share *share, const struct record *record, struct err *err)
{
    struct record central = record_of_line(buf_reader(&share->central));
    struct hash_text hash = record_hash(&central);

    if (!share->central_seq)
        return record->seq == share->first || share->shipper->order.skip_archived ||
               not_shipped_first(share->shipper, share->first, record->seq - 1, err);
    if (record->seq > share->central_seq + 1)
        return not_shipped(share->shipper, share->central_seq + 1, record->seq - 1, err);
    bool same = record->seq == share->central_seq ? reader_is(record->bytes, share->central.data)
                                                  : reader_is(record->prev, hash.text);
    return same || differs(err, share->broker, "they part at or before record", share->central_seq);
}

static bool ship_record(void *context, struct record *record, struct err *err)
{
    struct share *share = context;

    if (!share->reached && !join(share, record, err))
        return false;
    /* Rows may be archived between two pages, and a hole in the fleet's log would be for good. */
    if (share->reached && record->seq != share->reached + 1)
        return not_shipped(share->shipper, share->reached + 1, record->seq - 1, err);
    share->reached = record->seq;
    if (record->seq <= share->central_seq)
        return true;
    buf_add(&share->batch, record->bytes.at, record->bytes.left);
    buf_add_char(&share->batch, '\n');
    share->batch_records++;
    return share->batch.len < BATCH_BYTES || flush(share, err);
}

/* Another shipper of this broker may be ahead, so only a fresh look shows a rollback. */
static bool explain_lead(const struct share *share, struct err *err)
{
    struct chain_head head;

    if (!source_head(share->shipper->local, &head, err))
        return false;
    if (head.last < share->central_seq)
        return differs(err, share->broker,
                       "it was cut or rolled back, and no longer reaches record",
                       share->central_seq);
    return err_set(err, ERR_CONFLICT, "run one shipper for each broker",
                   "another shipper is ahead of this one");
}

/* The fleet's log can have no hole, so a first shipment starts after the share's last gap. */
static bool pass_gaps(const struct share *share, int64_t *after, struct err *err)
{
    struct shipper *shipper = share->shipper;

    for (size_t i = 0; i < shipper->local->gaps.count; i++) {
        const struct gap *gap = &shipper->local->gaps.at[i];

        if (gap->is_damaged || gap->first <= share->first || gap->through >= share->last)
            continue;
        if (!shipper->order.skip_archived)
            return not_shipped_first(shipper, gap->first, gap->through, err);
        *after = gap->through;
    }
    return true;
}

/* A broker whose backup was restored may have shipped more than the backup holds. */
static bool ship_share(struct share *share, bool is_current, struct err *err)
{
    struct shipper *shipper = share->shipper;

    if (share->last <= shipper->shipped)
        return true;
    if (!fleet_newest(shipper->fleet, share->broker, is_current ? 0 : share->last,
                      &share->central_seq, &share->central, err))
        return false;
    if (share->central_seq > share->last)
        return explain_lead(share, err);
    struct audit_query rest = {
        .after = (share->central_seq ?: share->first) - 1, .through = share->last, .raw = true};
    if (!share->central_seq && !pass_gaps(share, &rest.after, err))
        return false;
    if (!source_read(shipper->local, &rest, ship_record, share, err) || !flush(share, err))
        return false;
    const int64_t reached = share->reached ?: share->central_seq;
    return reached == share->last || (!reached && !is_current) ||
           not_shipped(shipper, reached ? reached + 1 : share->first, share->last, err);
}

static bool ship_shares(struct shipper *shipper, struct shipment *total, struct err *err)
{
    int64_t first = 1;

    for (size_t i = 0; i <= json_array_size(shipper->restores); i++) {
        const json_t *next = json_array_get(shipper->restores, i);
        AUTO(share) share = {shipper, .first = first, .total = total};

        share.broker = next ? json_get_string(next, "previous_broker") : shipper->head.broker;
        share.last = next ? json_get_integer(next, "seq") - 1 : shipper->checked;
        if (!share.broker)
            return err_set(err, ERR_DAMAGED, EVIDENCE_HINT, "a restore names no previous broker");
        if (!ship_share(&share, !next, err))
            return false;
        first = share.last + 1;
    }
    return true;
}

static bool try_round(struct shipper *shipper, struct shipment *total, struct err *err)
{
    shipper->missing = 0;
    if (!read_local_head(shipper, err) || !check_local(shipper, err))
        return false;
    if ((!shipper->shipped && !fleet_ensure_table(shipper->fleet, err)) ||
        !ship_shares(shipper, total, err)) {
        shipper->shipped = 0; /* the server may come back with less than it had */
        return false;
    }
    total->through = shipper->shipped = shipper->checked;
    return true;
}

static bool is_closed(const char *path)
{
    return path && access(path, R_OK) < 0 && errno == EACCES;
}

/* The newest file of the gap that holds this record, or NULL. */
static const char *absent_file(const struct gap_list *gaps, int64_t seq)
{
    for (size_t i = 0; i < gaps->count; i++) {
        const struct gap *gap = &gaps->at[i];

        if (gap->first <= seq && seq <= gap->through)
            return json_string_value(json_array_get(gap->files, json_array_size(gap->files) - 1));
    }
    return NULL;
}

/* An archive is private to the admin who made it. That is no loss, so it can be waited out. */
static bool explain_missing(struct shipper *shipper, struct err *err)
{
    const char *file = absent_file(&shipper->local->gaps, shipper->missing);

    if (!is_closed(file))
        return false;
    err_set(err, ERR_UNAVAILABLE, "let this user read it", "%s, and this user may not read %s",
            err->message, file);
    shipper->closed_archive = xstrdup(file);
    source_drop(&shipper->local);
    shipper->closed = *err;
    return false;
}

/* Records that an archive has moved look just like records that were removed. So if the table's
 * start has moved since the archives were looked for, it looks again before it raises an alarm. */
bool shipper_round(struct shipper *shipper, struct shipment *total, struct err *err)
{
    if (is_closed(shipper->closed_archive)) {
        *err = shipper->closed;
        return false;
    }
    free(MOVE(shipper->closed_archive));
    while (!try_round(shipper, total, err)) {
        struct err moved;

        if (!shipper->local || (err->code != ERR_DAMAGED && err->code != ERR_NOT_FOUND))
            return false;
        if (source_check_unmoved(shipper->local, &moved))
            return shipper->missing && explain_missing(shipper, err);
        if (moved.code != ERR_CONFLICT) {
            *err = moved;
            return false;
        }
        source_drop(&shipper->local);
    }
    return true;
}
