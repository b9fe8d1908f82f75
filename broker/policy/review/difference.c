#include "broker/policy/review/difference.h"

#include "broker/policy/core/texts.h"

/* What `value` has and `other` lacks. */
static json_t *surplus(json_t *value, const json_t *other)
{
    json_t *list = json_array();

    if (value && !json_is_array(value))
        json_array_append(list, value);
    JSON_EACH (i, entry, value)
        if (!list_has(other, entry))
            json_array_append(list, entry);
    return list;
}

static void add_change(const char *key, json_t *before, json_t *after, json_t *changes)
{
    if (!json_equal(before, after))
        json_array_append_new(changes,
                              json_pack("{s:s, s:o, s:o}", "key", key, "removed",
                                        surplus(before, after), "added", surplus(after, before)));
}

json_t *template_difference(const json_t *before, const json_t *after)
{
    json_t *changes = json_array();

    JSON_EACH_MEMBER (key, value, after)
        add_change(key, json_object_get(before, key), value, changes);
    JSON_EACH_MEMBER (key, value, before)
        if (!json_object_get(after, key))
            add_change(key, value, NULL, changes);
    return changes;
}
