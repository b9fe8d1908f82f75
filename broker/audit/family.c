#include "broker/audit/family.h"

bool family_follow(json_t *members, struct record *record)
{
    struct reader in = record->bytes, id;
    bool named = record->type == EVENT_TASK_CREATE;

    while (!named && reader_until(&in, "\"task\":\"", &id) && reader_until(&in, "\"", &id))
        named = json_object_getn(members, (const char *)id.at, id.left) != NULL;
    if (!named)
        return false;
    const struct fields *fields = record_fields(record);
    if (fields->task && json_object_get(members, fields->parent))
        (void)json_object_set_new(members, fields->task, json_true());
    return json_object_get(members, fields->task) != NULL;
}
