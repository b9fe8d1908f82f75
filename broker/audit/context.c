#include "broker/audit/context.h"

#include "base/text.h"

/* A filter may show uses and hide their results, and memory must stay bounded all the same. */
enum { OPEN_PUSHES_MAX = 10000 };

struct record_context record_context_new(const char *task)
{
    return (struct record_context){task ? json_pack("{s:b}", task, true) : NULL, json_object()};
}

void record_context_drop(struct record_context *context)
{
    json_decref(context->family);
    json_decref(context->pushes);
}

static void follow_push(json_t *open, struct record *record)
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

bool record_context_add(struct record_context *context, struct record *record)
{
    struct reader in = record->bytes, id;
    bool named = record->type == EVENT_TASK_CREATE;

    follow_push(context->pushes, record);
    if (!context->family)
        return true;
    /* Most records are of other tasks, and are not parsed. */
    while (!named && reader_until(&in, "\"task\":\"", &id) && reader_until(&in, "\"", &id))
        named = json_object_getn(context->family, (const char *)id.at, id.left) != NULL;
    if (!named)
        return false;
    const struct fields *fields = record_fields(record);
    if (fields->task && json_object_get(context->family, fields->parent))
        (void)json_object_set_new(context->family, fields->task, json_true());
    return json_object_get(context->family, fields->task) != NULL;
}
