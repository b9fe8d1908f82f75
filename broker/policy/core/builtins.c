/* The templates of schemas/templates, which the build compiles in. */
#include "broker/policy/policy.h"

#include "base/json.h"

static const uint8_t documents[] = {
#include "builtins.inc"
};

json_t *template_builtins(void)
{
    json_auto_t *by_name = json_object(), *list = NULL;
    struct err err;
    json_t *document;
    size_t i;

    if (!json_parse(reader_of(documents, sizeof documents), &list, &err))
        return NULL;
    json_array_foreach (list, i, document)
        if (json_object_set(by_name, json_get_string(document, "name"), document) != 0)
            return NULL;
    return MOVE(by_name);
}
