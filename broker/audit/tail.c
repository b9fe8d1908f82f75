/* A store of format 2 has a signed head, which settles the question. For one of format 1 there is
 * only what its broker is known to do, which a careful forger can imitate. */
#include "broker/audit/tail.h"

#include "base/text.h"
#include "store/head.h"

#include <string.h>

/* A broker signs within a second. After a freeze, an outage or a step of the clock it signs at
 * once, so each of those counts as one more second, however long it was. */
enum { SECONDS_MAX = 10, SECOND_LEN = sizeof "2030-01-01T00:00:00" - 1 };

void tail_add(struct tail *tail, const struct record *record)
{
    /* These share a transaction with a checkpoint, also on a full disk. */
    static const enum event always_signed[] = {EVENT_BROKER_INIT, EVENT_BROKER_RESTORE,
                                               EVENT_BROKER_STOP, EVENT_BROKER_SIGNING_KEY,
                                               EVENT_TASK_END};

    if (record->type == EVENT_CHECKPOINT) {
        *tail = (struct tail){0};
        return;
    }
    if (tail->impossible)
        return;
    /* A broker may be killed again and again before it has signed anything. */
    if (record->type == EVENT_BROKER_START)
        tail->seconds = 0;
    tail->seconds += memcmp(tail->second, record->time.at, SECOND_LEN) != 0;
    memcpy(tail->second, record->time.at, SECOND_LEN);
    if (tail->seconds > SECONDS_MAX)
        tail->why = "a broker would have signed them long before";
    for (size_t i = 0; i < COUNT(always_signed); i++)
        if (record->type == always_signed[i])
            tail->why = "a broker writes such a record only together with a checkpoint";
    if (tail->why)
        tail->impossible = record->seq;
}

bool head_is_signed(const struct chain_head *head, const struct signing_key *key,
                    const char *broker, int64_t seq, const struct hash_text *hash)
{
    struct signing_key named;
    AUTO(buf) message = {0};

    head_add_message(&message, broker, seq, hash->text, head->rows);
    /* `chit audit key` prints what the store names, so that must be the chain's. */
    return text_equal(head->broker, broker) &&
           signing_key_parse(reader_of_text(head->public_key), &named) &&
           memcmp(named.bytes, key->bytes, sizeof key->bytes) == 0 &&
           signing_key_signed(key, &message, head->signature);
}
