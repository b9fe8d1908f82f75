/* What an agent is told of the templates that it may ask for. */
#include "broker/keeper/task.h"

#include "base/json.h"

#include <string.h>

static const char *kind_of(const json_t *rule)
{
    static const char *const kinds[] = {"git", "http", "graphql", "s3", "aws"};

    for (size_t i = 0; i < COUNT(kinds); i++)
        if (json_object_get(rule, kinds[i]))
            return kinds[i];
    return NULL;
}

/* The routes that are known before any parameter is bound. */
static json_t *fixed_routes(const json_t *document)
{
    const json_t *rules = json_object_get(document, "allow");
    json_auto_t *routes = json_array();
    struct err ignored;

    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        const char *own = json_get_string(rule, "origin");
        const char *text = own ? own : json_get_string(document, "origin");
        AUTO(buf) origin = {0};

        if (!text || strstr(text, "${") || !origin_normalise(text, true, &origin, &ignored))
            continue;
        if (json_array_append_new(routes, json_pack("{s:s, s:s}", "origin", buf_text(&origin),
                                                    "rule", kind_of(rule))) < 0)
            return NULL;
    }
    return MOVE(routes);
}

/* A template may give a single name in place of a list. */
static json_t *as_list(json_t *value)
{
    return json_is_array(value) ? json_incref(value) : json_pack("[O*]", value);
}

static json_t *template_view(const char *name, const json_t *document)
{
    const char *description = json_get_string(document, "description");
    const char *delivery = json_get_string(document, "delivery");
    json_t *params = json_object_get(document, "params"), *env = json_object_get(document, "env");

    return json_pack("{s:s, s:s, s:o, s:s, s:o, s:o}", "template", name, "description",
                     description ? description : "", "params",
                     params ? json_incref(params) : json_object(), "delivery",
                     delivery ? delivery : "proxy", "env", as_list(env), "routes",
                     fixed_routes(document));
}

json_t *askable_view(const struct task *task)
{
    const json_t *names = json_object_get(task->facts, "ask");
    json_auto_t *askable = json_array();
    struct err ignored;

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const json_t *document = catalog_template(task->keeper, name, &ignored);

        if (document && json_array_append_new(askable, template_view(name, document)) < 0)
            return NULL;
    }
    return MOVE(askable);
}
