#include "broker/audit/ship.h"

#include "base/text.h"
#include "broker/audit/verify.h"
#include "store/fleet.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH_BYTES = 256 << 10 };

#define EVIDENCE_HINT                                                                              \
    "nothing more is shipped; keep both copies, and compare `chit audit export` with "             \
    "`chit audit export --from URL --broker ID`"

struct shipper {
    struct ship_order order;
    struct source *table; /* the records that are not archived */
    struct source *local; /* those, after the archives there were when it began at `table_first` */
    int64_t table_first;
    struct fleet *fleet;
    struct trust no_trust;
    struct verifier *verifier;
    json_t *head;     /* the local head at the start of the round */
    json_t *restores; /* the `broker.restore` records: each starts another broker's share */
    int64_t checked;  /* the local chain is whole up to here */
    int64_t shipped;  /* and the fleet's log is known to have it up to here */
    int64_t missing;  /* the last of the records that this round needed and did not find, or 0 */
    char *closed_archive; /* the file that has them, while this user may not read it */
    struct err closed;    /* and what to say of it */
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

bool shipper_new(const struct ship_order *order, struct shipper **out, struct err *err)
{
    AUTO(shipper) *shipper = calloc(1, sizeof *shipper);

    if (!shipper || !(shipper->restores = json_array()))
        return err_no_memory(err);
    shipper->order = *order;
    if (!source_open_local(order->socket, order->database, &shipper->table, err) ||
        !fleet_open(order->url, &shipper->fleet, err))
        return false;
    *out = MOVE(shipper);
    return true;
}

void shipper_drop(struct shipper **slot)
{
    if (!*slot)
        return;
    source_drop(&(*slot)->table);
    source_drop(&(*slot)->local);
    free((*slot)->closed_archive);
    fleet_drop(&(*slot)->fleet);
    verifier_drop(&(*slot)->verifier);
    json_decref((*slot)->head);
    json_decref((*slot)->restores);
    free(MOVE(*slot));
}

static bool differs(struct err *err, const char *broker, const char *how, int64_t seq)
{
    return err_set(err, ERR_DAMAGED, EVIDENCE_HINT,
                   "the history of broker %s differs from what was shipped: %s %" PRId64, broker,
                   how, seq);
}

static bool check_record(void *context, struct record *record, struct err *err)
{
    struct shipper *shipper = context;

    shipper->damaged = !verifier_add(shipper->verifier, record);
    if (shipper->damaged)
        return true;
    shipper->checked = record->seq;
    return record->type != EVENT_BROKER_RESTORE ||
           json_array_append(shipper->restores, record_json(record)) == 0 || err_no_memory(err);
}

static void forget_progress(struct shipper *shipper)
{
    verifier_drop(&shipper->verifier);
    json_array_clear(shipper->restores);
    shipper->checked = shipper->shipped = 0;
    shipper->damaged = false;
}

static bool open_chain(struct shipper *shipper, struct err *err)
{
    const struct ship_order *order = &shipper->order;
    AUTO(source) *chain = NULL;

    if (!source_first(shipper->table, &shipper->table_first, err))
        return false;
    if (!source_open_local(order->socket, order->database, &chain, err) ||
        !source_add_archives(&chain, order->archives, true, err))
        return false;
    shipper->local = MOVE(chain);
    forget_progress(shipper);
    return true;
}

/* Reads the local head, and starts afresh when a restore has put another chain there. */
static bool look(struct shipper *shipper, struct err *err)
{
    json_auto_t *heads = NULL;

    if (!source_heads(shipper->local, &heads, err))
        return false;
    json_t *head = json_array_get(heads, 0);
    if (!text_equal(json_get_string(head, "broker"), json_get_string(shipper->head, "broker")))
        forget_progress(shipper);
    json_decref(shipper->head);
    shipper->head = json_incref(head);
    if (!shipper->verifier && !verifier_new(&shipper->no_trust, &shipper->verifier, err))
        return false;
    verifier_expect_gaps(shipper->verifier, shipper->local->gaps);
    verifier_expect_head(shipper->verifier, shipper->head);
    return true;
}

static bool check_local(struct shipper *shipper, struct err *err)
{
    int64_t last = json_get_integer(shipper->head, "last");
    const struct audit_query range = {.after = shipper->checked, .through = last, .raw = true};

    if (last < shipper->checked)
        return differs(err, json_get_string(shipper->head, "broker"),
                       "it was rolled back to record", last);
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
    if (!buf_check(&share->batch, err) ||
        (share->batch.len &&
         !fleet_append(share->shipper->fleet, share->broker, share->batch.data, err)))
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
    struct record central = record_of(reader_of(share->central.data, share->central.len));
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
    json_auto_t *heads = NULL;

    if (!source_heads(share->shipper->local, &heads, err))
        return false;
    if (json_get_integer(json_array_get(heads, 0), "last") < share->central_seq)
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
    json_t *gap;
    size_t i;

    json_array_foreach (shipper->local->gaps, i, gap) {
        const int64_t first = json_get_integer(gap, "first");
        const int64_t through = json_get_integer(gap, "through");

        if (json_get_bool(gap, "damaged") || first <= share->first || through >= share->last)
            continue;
        if (!shipper->order.skip_archived)
            return not_shipped_first(shipper, first, through, err);
        *after = through;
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

        share.broker = next ? json_get_string(next, "previous_broker")
                            : json_get_string(shipper->head, "broker");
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
    if ((!shipper->local && !open_chain(shipper, err)) || !look(shipper, err) ||
        !check_local(shipper, err))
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
static const char *absent_file(const json_t *gaps, int64_t seq)
{
    json_t *gap;
    size_t i;

    json_array_foreach (gaps, i, gap) {
        const json_t *files = json_object_get(gap, "files");

        if (json_get_integer(gap, "first") <= seq && seq <= json_get_integer(gap, "through"))
            return json_string_value(json_array_get(files, json_array_size(files) - 1));
    }
    return NULL;
}

/* An archive is private to the admin who made it. That is no loss, so it can be waited out. */
static bool explain_missing(struct shipper *shipper, struct err *err)
{
    const char *file = absent_file(shipper->local->gaps, shipper->missing);
    AUTO_FREE char *path = is_closed(file) ? strdup(file) : NULL;

    if (!path)
        return false;
    err_set(err, ERR_UNAVAILABLE, "let this user read it", "%s, and this user may not read %s",
            err->message, path);
    source_drop(&shipper->local);
    shipper->closed_archive = MOVE(path);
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
        int64_t first = 0;
        struct err other;

        if (err->code != ERR_DAMAGED && err->code != ERR_NOT_FOUND)
            return false;
        if (!source_first(shipper->table, &first, &other)) {
            *err = other;
            return false;
        }
        if (first == shipper->table_first)
            return shipper->missing && explain_missing(shipper, err);
        source_drop(&shipper->local);
    }
    return true;
}
