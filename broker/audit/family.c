#include "broker/audit/family.h"

bool family_follow(json_t *members, struct record *record, bool *inside, struct err *err)
{
    struct reader in = record->bytes, id;
    bool named = record->type == EVENT_TASK_CREATE;

    while (!named && reader_until(&in, "\"task\":\"", &id) && reader_until(&in, "\"", &id))
        named = json_object_getn(members, (const char *)id.at, id.left) != NULL;
    const json_t *fields = named ? record_json(record) : NULL;
    const char *task = json_get_string(fields, "task"), *parent = json_get_string(fields, "parent");
    if (task && parent && json_object_get(members, parent) &&
        json_object_set_new(members, task, json_true()) != 0)
        return err_no_memory(err);
    *inside = task && json_object_get(members, task);
    return true;
}
