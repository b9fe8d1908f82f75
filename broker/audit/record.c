#include "broker/audit/record.h"

#include "broker/audit/push.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>

/* Far above any real log, and low enough for sums and for JavaScript's numbers. */
#define SEQ_MAX ((uint64_t)1 << 53)

static bool take_header(struct reader in, struct record *out)
{
    uint64_t seq = 0;

    if (!reader_skip(&in, "{\"v\":1,\"seq\":") || !reader_number(&in, 10, SEQ_MAX, &seq) || !seq)
        return false;
    out->seq = (int64_t)seq;
    return reader_skip(&in, ",\"prev\":\"") && reader_take(&in, HASH_HEX_LEN, &out->prev) &&
           reader_skip(&in, "\",\"time\":\"") && reader_take(&in, RECORD_TIME_LEN, &out->time) &&
           reader_skip(&in, "\",\"event\":\"") && reader_until(&in, "\"", &out->event);
}

struct record record_of(struct reader bytes)
{
    struct record record = {.bytes = bytes, .readable = true};

    return take_header(bytes, &record) ? record : (struct record){.bytes = bytes};
}

void record_drop(struct record *record)
{
    json_decref(MOVE(record->json));
}

bool record_is(const struct record *record, const char *event)
{
    return record->readable && reader_is(record->event, event);
}

json_t *record_json(struct record *record)
{
    struct err ignored;

    if (record->json || (record->readable && json_parse(record->bytes, &record->json, &ignored)))
        return record->json;
    return NULL;
}

bool record_mentions(const struct record *record, const char *text)
{
    return memmem(record->bytes.at, record->bytes.left, text, strlen(text)) != NULL;
}

struct hash_text record_hash(const struct record *record)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    struct hash_text out;

    crypto_hash_sha256(hash, record->bytes.at, record->bytes.left);
    sodium_bin2hex(out.text, sizeof out.text, hash, sizeof hash);
    return out;
}

bool record_links_to(const struct record *record, const struct hash_text *hash)
{
    return record->readable && memcmp(record->prev.at, hash->text, HASH_HEX_LEN) == 0;
}

struct short_text seq_text(int64_t seq)
{
    struct short_text out;

    (void)snprintf(out.text, sizeof out.text, "%" PRId64, seq);
    return out;
}

bool deny_is_of_stranger(const json_t *fields)
{
    return json_object_get(fields, "peer_uid") != NULL;
}

int64_t lease_number(const char *id)
{
    struct reader in = reader_of_text(id);
    uint64_t number = 0;

    if (!reader_skip(&in, "l-") || !reader_number(&in, 10, SEQ_MAX, &number) || in.left)
        return 0;
    return (int64_t)number;
}

const char *record_outcome(struct record *record)
{
    static const struct {
        const char *event, *outcome;
    } outcomes[] = {
        {"use", "allowed"},           {"issue", "allowed"},          {"approval.allow", "allowed"},
        {"deny", "refused"},          {"admin.deny", "refused"},     {"approval.expire", "refused"},
        {"approval.deny", "refused"}, {"credential.fail", "failed"},
    };

    for (size_t i = 0; i < COUNT(outcomes); i++)
        if (record_is(record, outcomes[i].event))
            return outcomes[i].outcome;
    if (!record_is(record, "result"))
        return NULL;
    const json_t *fields = record_json(record);
    int64_t status = json_get_integer(fields, "status");
    bool failed = status == 0 || status >= 400 || json_get_string(fields, "error") ||
                  push_was_declined(fields);
    return failed ? "failed" : NULL;
}
