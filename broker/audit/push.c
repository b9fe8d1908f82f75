#include "broker/audit/push.h"

#include "base/text.h"

#include <string.h>

/* A filter may show uses and hide their results, and memory must stay bounded all the same. */
enum { OPEN_MAX = 10000 };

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
    json_auto_t *copies = json_deep_copy(refs);
    json_t *ref;
    size_t i;

    json_array_foreach (copies, i, ref)
        if (json_is_object(ref) &&
            ((forwarded && json_object_set_new(ref, "verdict", json_string("unknown")) != 0) ||
             (ref_is_delete(ref) && json_object_set_new(ref, "old_claimed", json_true()) != 0)))
            return NULL;
    return MOVE(copies);
}

bool push_take_verdicts(json_t *refs, const json_t *result)
{
    json_t *ref;
    size_t i;

    /* They come in the same order. */
    json_array_foreach (refs, i, ref) {
        json_t *verdict = json_array_get(json_object_get(result, "refs"), i);

        if (text_equal(json_get_string(ref, "ref"), json_get_string(verdict, "ref")) &&
            json_object_update(ref, verdict) != 0)
            return false;
    }
    return true;
}

bool push_follow(json_t *open, struct record *record, struct err *err)
{
    bool is_result = json_object_size(open) && record->type == EVENT_RESULT;

    if (!is_result && !(record->type == EVENT_USE && record_mentions(record, "\"refs\":[{")))
        return true;
    const int64_t use = is_result ? json_get_integer(record_json(record), "use") : record->seq;
    AUTO_FREE char *key = text_format("%s %s", seq_text(use).text, record->broker ?: "");
    if (is_result) {
        record->ends_push = json_object_del(open, key) == 0;
        return true;
    }
    if (json_object_size(open) >= OPEN_MAX)
        json_object_del(open, json_object_iter_key(json_object_iter(open)));
    return json_object_set_new_nocheck(open, key, json_true()) == 0 || err_no_memory(err);
}
