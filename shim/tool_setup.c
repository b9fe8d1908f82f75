#include "shim/tool_setup.h"

#include "base/json.h"
#include "base/text.h"

void env_set(const char *name, const char *value)
{
    if (setenv(name, value, 1) < 0)
        out_of_memory();
}

bool env_try_set(const char *name, const char *value, struct err *err)
{
    return setenv(name, value, 1) == 0 || err_errno(err, "cannot set the variable %s", name);
}

bool env_set_file(const struct tools *tools, const char *variable, const char *name,
                  const struct buf *content, struct err *err)
{
    AUTO_FREE char *path = NULL;

    if (!scratch_add(tools->scratch, name, buf_reader(content), &path, err))
        return false;
    env_set(variable, path);
    return true;
}

bool grant_is_direct(const json_t *grant)
{
    return text_equal(json_get_string(grant, "delivery"), "direct");
}

bool grant_bypasses_proxy(const struct tools *tools, const json_t *grant)
{
    return tools->shared_network && grant_is_direct(grant);
}

static const json_t *grant_route(const json_t *grant, size_t n)
{
    return json_array_get(json_object_get(grant, "routes"), n);
}

const char *grant_origin(const json_t *grant, size_t n)
{
    return json_get_string(grant_route(grant, n), "origin");
}

bool grant_route_is(const json_t *grant, size_t n, const char *rule)
{
    return text_equal(json_get_string(grant_route(grant, n), "rule"), rule);
}

const char *grant_label(const struct tools *tools, size_t index)
{
    const json_t *grant = json_array_get(tools->grants, index);
    const char *template = json_get_string(grant, "template");

    for (size_t i = 0; i < index; i++)
        if (text_equal(template, json_get_string(json_array_get(tools->grants, i), "template")))
            return json_get_string(grant, "id");
    return template;
}
