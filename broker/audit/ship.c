#include "broker/audit/ship.h"

#include "base/text.h"
#include "broker/audit/verify.h"
#include "store/fleet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH_BYTES = 256 << 10 };

#define EVIDENCE_HINT                                                                              \
    "nothing more is shipped; keep both copies, and compare `chit audit export` with "             \
    "`chit audit export --from URL --broker ID`"

struct shipper {
    struct source *local;
    struct fleet *fleet;
    struct trust no_trust;
    struct verifier *verifier;
    json_t *head;     /* the local head at the start of the round */
    json_t *restores; /* the `broker.restore` records: each starts another broker's share */
    int64_t checked;  /* the local chain is whole up to here */
    int64_t shipped;  /* and the fleet's log is known to have it up to here */
    bool damaged, skip_archived;
};

/* The records that one broker id wrote. */
struct share {
    struct shipper *shipper;
    const char *broker;
    int64_t first, last;
    int64_t central_seq; /* its newest record in the fleet's log, or 0 */
    struct buf central;
    bool joined;
    struct buf batch;
    int64_t batch_records;
    struct shipment *total;
};

static void share_drop(struct share *share)
{
    buf_drop(&share->central);
    buf_drop(&share->batch);
}

bool shipper_new(struct source *local, const char *url, bool skip_archived, struct shipper **out,
                 struct err *err)
{
    AUTO(shipper) *shipper = calloc(1, sizeof *shipper);

    if (!shipper || !(shipper->restores = json_array()))
        return err_no_memory(err);
    shipper->local = local;
    shipper->skip_archived = skip_archived;
    if (!fleet_open(url, &shipper->fleet, err))
        return false;
    *out = MOVE(shipper);
    return true;
}

void shipper_drop(struct shipper **slot)
{
    if (!*slot)
        return;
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
    return !record_is(record, "broker.restore") ||
           json_array_append(shipper->restores, record_json(record)) == 0 || err_no_memory(err);
}

/* Reads the local head, and starts afresh when a restore has put another chain there. */
static bool look(struct shipper *shipper, struct err *err)
{
    json_auto_t *heads = NULL;

    if (!source_heads(shipper->local, &heads, err))
        return false;
    json_t *head = json_array_get(heads, 0);
    if (!text_equal(json_get_string(head, "broker"), json_get_string(shipper->head, "broker"))) {
        verifier_drop(&shipper->verifier);
        json_array_clear(shipper->restores);
        shipper->checked = shipper->shipped = 0;
    }
    json_decref(shipper->head);
    shipper->head = json_incref(head);
    return shipper->verifier || verifier_new(&shipper->no_trust, &shipper->verifier, err);
}

static bool check_local(struct shipper *shipper, struct err *err)
{
    int64_t last = json_get_integer(shipper->head, "last");
    const struct filter range = {.after = shipper->checked, .through = last, .raw = true};

    if (last < shipper->checked)
        return differs(err, json_get_string(shipper->head, "broker"),
                       "it was rolled back to record", last);
    if (last > shipper->checked && !source_read(shipper->local, &range, check_record, shipper, err))
        return false;
    /* The first round also checks that the start is whole, or accounted for by an archive. */
    if (!shipper->damaged && range.after)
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

static bool not_shipped(struct err *err, int64_t first, int64_t last)
{
    return err_set(err, ERR_NOT_FOUND, "put the archive back, or name it with --archive",
                   "records %" PRId64 " to %" PRId64 " were archived before they were shipped",
                   first, last);
}

/* The first record read is the newest central one, or the one after it if that was archived. */
static bool join(struct share *share, const struct record *record, struct err *err)
{
    struct record central = record_of(reader_of(share->central.data, share->central.len));
    struct hash_text hash = record_hash(&central);

    share->joined = true;
    if (!share->central_seq)
        return record->seq == share->first || share->shipper->skip_archived ||
               not_shipped(err, share->first, record->seq - 1) ||
               err_hint(err, "name the archive with --archive, or leave them out of the fleet's "
                             "log for good with --skip-archived");
    if (record->seq > share->central_seq + 1)
        return not_shipped(err, share->central_seq + 1, record->seq - 1);
    bool same = record->seq == share->central_seq ? reader_is(record->bytes, share->central.data)
                                                  : reader_is(record->prev, hash.text);
    return same || differs(err, share->broker, "they part at or before record", share->central_seq);
}

static bool ship_record(void *context, struct record *record, struct err *err)
{
    struct share *share = context;

    if (!share->joined && !join(share, record, err))
        return false;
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
    const struct filter rest = {
        .after = (share->central_seq ?: share->first) - 1, .through = share->last, .raw = true};
    return source_read(shipper->local, &rest, ship_record, share, err) && flush(share, err);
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

bool shipper_round(struct shipper *shipper, struct shipment *total, struct err *err)
{
    if (!look(shipper, err) || !check_local(shipper, err))
        return false;
    if ((!shipper->shipped && !fleet_ensure_table(shipper->fleet, err)) ||
        !ship_shares(shipper, total, err)) {
        shipper->shipped = 0; /* the server may come back with less than it had */
        return false;
    }
    total->through = shipper->shipped = shipper->checked;
    return true;
}
