#include "broker/audit/signatures.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

/* A signature costs as much as hashing 40 records, and a quiet broker signs every few. */
enum { SIGNATURES_ALWAYS = 1000, DEFER_RECORDS = 100 };

bool signatures_know_broker(const struct signatures *s, const char *broker)
{
    for (size_t i = 0; i < s->broker_count; i++)
        if (text_equal(s->brokers[i], broker))
            return true;
    return false;
}

static bool note_broker(struct signatures *s, const char *broker)
{
    if (!broker || strlen(broker) >= BROKER_ID_SIZE || s->broker_count == BROKERS_MAX)
        return false;
    if (!signatures_know_broker(s, broker))
        (void)snprintf(s->brokers[s->broker_count++], BROKER_ID_SIZE, "%s", broker);
    (void)snprintf(s->found->broker, sizeof s->found->broker, "%s", broker);
    return true;
}

static void use_key(struct signatures *s, const struct signing_key *key, bool vouched)
{
    const struct signing_key *pinned = trust_find_key(s->trust, key->id);

    s->trusted = (pinned && signing_key_equal(pinned, key)) ||
                 (s->trusted && (vouched || signing_key_equal(&s->key, key)));
    s->key = *key;
    s->has_key = true;
    if (!s->found->signed_through)
        memcpy(s->found->key_id, key->id, sizeof key->id);
}

/* After a hole, no record has named the key yet. It may be the one from before, or a pinned one. */
static void recall_key(struct signatures *s, const char *id)
{
    const struct signing_key *pinned = trust_find_key(s->trust, id);

    if (s->has_key)
        return;
    if (pinned)
        use_key(s, pinned, false);
    else
        s->has_key = s->key.id[0] && text_equal(id, s->key.id);
}

bool signatures_adopt_key(struct signatures *s, struct record *record, bool vouched)
{
    const json_t *fields = record_json(record);
    struct signing_key key;

    if (!signing_key_parse(reader_of_text(json_get_string(fields, "public_key")), &key) ||
        !text_equal(key.id, json_get_string(fields, "key_id")) ||
        !note_broker(s, json_get_string(fields, "broker")))
        return finding_fail(s->found, DAMAGE_EDITED, record->seq,
                            "it does not name a valid broker and key");
    use_key(s, &key, vouched);
    return true;
}

static bool is_signed(const struct signatures *s, struct record *record, const char *label,
                      const char *last_key)
{
    const json_t *fields = record_json(record);
    AUTO(buf) message = {0};

    buf_printf(&message, "%s\n%s\n%" PRId64 "\n%.*s\n%s\n", label,
               json_get_string(fields, "broker") ?: "", record->seq, HASH_HEX_LEN, record->prev.at,
               json_get_string(fields, last_key) ?: "");
    return s->has_key &&
           signing_key_signed(&s->key, &message, json_get_string(fields, "signature"));
}

bool signatures_cover_checkpoint(const struct signatures *s, struct record *record)
{
    return is_signed(s, record, "chit-checkpoint-v1", "time");
}

static bool recomputed(struct signatures *s, const struct record *record)
{
    return finding_fail(s->found, DAMAGE_RECOMPUTED, record->seq,
                        "the hashes link but its signature is wrong, so one of records %" PRId64
                        " to %" PRId64 " was changed and the chain recomputed",
                        MAX(s->found->signed_through + 1, s->found->first), record->seq);
}

bool signatures_check_rotation(struct signatures *s, struct record *record)
{
    const char *old = json_get_string(record_json(record), "old_key_id");

    recall_key(s, old);
    if (s->has_key && !text_equal(old, s->key.id))
        return finding_fail(s->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "a new signing key is announced by another key than %s", s->key.id);
    if (s->has_key && !is_signed(s, record, "chit-key-v1", "public_key"))
        return recomputed(s, record);
    return signatures_adopt_key(s, record, s->has_key);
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

static bool check_signature(struct signatures *s, struct record *record)
{
    s->checked++;
    if (!signatures_cover_checkpoint(s, record))
        return recomputed(s, record);
    if (!text_equal(json_get_string(record_json(record), "broker"), s->found->broker))
        return finding_fail(s->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "it is not signed as broker %s", s->found->broker);
    s->found->signed_through = record->seq;
    memcpy(s->found->key_id, s->key.id, sizeof s->key.id);
    if (s->trusted) {
        s->first_untrusted = 0;
    } else if (!s->first_untrusted) {
        s->first_untrusted = record->seq;
        memcpy(s->untrusted_key, s->key.id, sizeof s->key.id);
    }
    return true;
}

bool signatures_check_checkpoint(struct signatures *s, struct record *record)
{
    const char *id = json_get_string(record_json(record), "key_id");

    if (!has_checkpoint_form(record))
        return finding_fail(s->found, DAMAGE_EDITED, record->seq,
                            "it does not have the form of a checkpoint");
    if (!s->has_key && !note_broker(s, json_get_string(record_json(record), "broker")))
        return finding_fail(s->found, DAMAGE_EDITED, record->seq,
                            "it does not name a valid broker");
    s->checkpoint_at = record->seq;
    recall_key(s, id);
    if (!s->has_key)
        return true; /* a later checkpoint must cover this one */
    if (!text_equal(id, s->key.id))
        return finding_fail(s->found, DAMAGE_FOREIGN_KEY, record->seq,
                            "it is signed by key %.16s, but the broker's key is %s", id, s->key.id);
    buf_truncate(&s->deferred, 0);
    if (!s->may_defer || s->checked < SIGNATURES_ALWAYS ||
        record->seq - s->found->signed_through >= DEFER_RECORDS)
        return check_signature(s, record);
    buf_add(&s->deferred, record->bytes.at, record->bytes.left);
    return true;
}

bool signatures_settle(struct signatures *s)
{
    AUTO(record) record = record_of_line(reader_of_text(buf_text(&s->deferred)));
    bool ok = !s->deferred.len || check_signature(s, &record);

    buf_truncate(&s->deferred, 0);
    return ok;
}
