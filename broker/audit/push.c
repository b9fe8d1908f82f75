#include "broker/audit/push.h"

#include "base/text.h"

#include <string.h>

/* A filter may show uses and hide their results, and memory must stay bounded all the same. */
enum { OPEN_PUSHES_MAX = 10000 };

bool ref_is_delete(const json_t *ref)
{
    const char *id = json_get_string(ref, "new");

    return id && *id && !id[strspn(id, "0")];
}

bool push_was_declined(const struct fields *result)
{
    const json_t *ref;
    size_t i;

    json_array_foreach (result->verdicts, i, ref)
        if (text_equal(json_get_string(ref, "verdict"), "declined"))
            return true;
    return false;
}

json_t *push_refs(const json_t *refs, bool forwarded)
{
    json_t *copies = json_deep_copy(refs), *ref;
    size_t i;

    json_array_foreach (copies, i, ref) {
        if (forwarded)
            (void)json_object_set_new(ref, "verdict", json_string("unknown"));
        if (ref_is_delete(ref))
            (void)json_object_set_new(ref, "old_claimed", json_true());
    }
    return copies;
}

void push_take_verdicts(json_t *refs, const struct fields *result)
{
    json_t *ref;
    size_t i;

    /* They come in the same order. */
    json_array_foreach (refs, i, ref) {
        json_t *verdict = json_array_get(result->verdicts, i);

        if (text_equal(json_get_string(ref, "ref"), json_get_string(verdict, "ref")))
            (void)json_object_update(ref, verdict);
    }
}

void push_follow(json_t *open, struct record *record)
{
    bool is_result = json_object_size(open) && record->type == EVENT_RESULT;

    if (!is_result && !(record->type == EVENT_USE && record_mentions(record, "\"refs\":[{")))
        return;
    const int64_t use = is_result ? record_fields(record)->use : record->seq;
    AUTO_FREE char *key = text_format("%s %s", seq_text(use).text, record->broker ?: "");
    if (is_result) {
        record->ends_push = json_object_del(open, key) == 0;
        return;
    }
    if (json_object_size(open) >= OPEN_PUSHES_MAX)
        json_object_del(open, json_object_iter_key(json_object_iter(open)));
    (void)json_object_set_new_nocheck(open, key, json_true());
}
