#include "broker/audit/suspect.h"

#include <inttypes.h>
#include <sys/param.h>

void suspect_watch(struct suspect *s, const struct finding *found, const struct record *record)
{
    if (s->followers++ == 0)
        s->next_links = record_links_to(record, &s->hash);
    s->expected_later |= record->seq == found->last + 1 && record_links_to(record, &s->before);
    s->repeated_later |= record->seq == s->seq;
    s->first_later |= record->seq == found->first;
    s->highest_later = MAX(s->highest_later, record->seq);
}

static bool inserted(struct finding *found, int64_t seq)
{
    return finding_fail(found, DAMAGE_INSERTED, seq,
                        "a line that is not of the chain stands at this place");
}

static bool edited(struct finding *found, int64_t seq)
{
    return finding_fail(found, DAMAGE_EDITED, seq,
                        "its bytes are not those that record %" PRId64 " follows", seq + 1);
}

static bool explain_seq(const struct suspect *s, struct finding *found)
{
    int64_t expected = found->last + 1;

    if (s->links && !s->expected_later)
        return finding_fail(found, DAMAGE_EDITED, expected, "its seq was changed to %" PRId64,
                            s->seq);
    if (s->seq < found->first && s->first_later)
        return inserted(found, s->seq);
    if (s->seq < found->first)
        return finding_fail(found, DAMAGE_REORDERED, s->seq, "it stands after record %" PRId64,
                            expected - 1);
    if (s->seq < expected)
        return finding_fail(found, DAMAGE_INSERTED, s->seq == expected - 1 ? s->seq : expected,
                            "a second record %" PRId64 " follows record %" PRId64, s->seq,
                            expected - 1);
    if (!s->expected_later && s->seq == expected + 1)
        return finding_fail(found, DAMAGE_REMOVED, expected, "it is missing");
    if (!s->expected_later)
        return finding_fail(found, DAMAGE_REMOVED, expected,
                            "records %" PRId64 " to %" PRId64 " are missing", expected, s->seq - 1);
    if (s->repeated_later || s->seq > s->highest_later + 1)
        return inserted(found, expected);
    return finding_fail(found, DAMAGE_REORDERED, expected,
                        "record %" PRId64 " stands in its place, and it comes later", s->seq);
}

bool suspect_explain(const struct suspect *s, struct finding *found)
{
    int64_t expected = found->last + 1;

    if (s->fault == FAULT_HOLE)
        return false;
    if (s->fault == FAULT_SEQ)
        return explain_seq(s, found);
    if (s->expected_later)
        return inserted(found, expected);
    if (s->fault == FAULT_UNREADABLE)
        return finding_fail(found, DAMAGE_EDITED, expected,
                            "the line in its place is not a record");
    if (s->fault == FAULT_CONTENT)
        return s->followers && !s->next_links && edited(found, expected);
    /* The link is broken: either this record's `prev` changed, or the record before did. */
    if (s->next_links || s->is_signed)
        return edited(found, MAX(expected - 1, 1));
    if (s->followers || s->is_checkpoint || expected == 1)
        return finding_fail(found, DAMAGE_EDITED, expected,
                            "its prev is not the hash of the record before");
    return edited(found, expected - 1);
}
