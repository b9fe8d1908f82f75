#include "broker/policy/core/caution.h"

json_t *template_caution(const json_t *document, const json_t *values)
{
    AUTO(buf) text = {0};

    buf_add_text(&text, json_get_string(document, "caution") ?: "");
    JSON_EACH_MEMBER (name, spec, json_object_get(document, "params"))
        if (json_get_string(spec, "caution") && !json_object_get(values, name))
            buf_printf(&text, "%swithout %s=, %s", text.len ? "; " : "", name,
                       json_get_string(spec, "caution"));
    return text.len ? json_text(text.data) : NULL;
}
