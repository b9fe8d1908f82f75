/* How two versions of a template's document differ. */
#include "broker/policy/core/model.h"

static bool has_entry(const json_t *array, const json_t *entry)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), entry))
            return true;
    return false;
}

/* What `value` has and `other` lacks. */
static json_t *surplus(json_t *value, const json_t *other)
{
    json_auto_t *list = json_array();
    json_t *entry;
    size_t i;

    if (value && !json_is_array(value) && json_array_append(list, value) != 0)
        return NULL;
    json_array_foreach (value, i, entry)
        if (!has_entry(other, entry) && json_array_append(list, entry) != 0)
            return NULL;
    return MOVE(list);
}

static bool add_change(const char *key, json_t *before, json_t *after, json_t *changes,
                       struct err *err)
{
    json_auto_t *change = json_object();

    return json_equal(before, after) || (put(change, "key", json_string(key), err) &&
                                         put(change, "removed", surplus(before, after), err) &&
                                         put(change, "added", surplus(after, before), err) &&
                                         append(changes, MOVE(change), err));
}

bool template_difference(const json_t *before, const json_t *after, json_t **out, struct err *err)
{
    json_auto_t *changes = json_array();
    const char *key;
    json_t *value;

    if (!changes)
        return err_no_memory(err);
    json_object_foreach ((json_t *)after, key, value)
        if (!add_change(key, json_object_get(before, key), value, changes, err))
            return false;
    json_object_foreach ((json_t *)before, key, value)
        if (!json_object_get(after, key) && !add_change(key, value, NULL, changes, err))
            return false;
    *out = MOVE(changes);
    return true;
}
