/* What a scope tells the keeper, a gateway and people. */
#include "broker/policy/core/model.h"

const struct scope_terms *scope_terms(const struct scope *scope)
{
    return &scope->terms;
}

json_t *scope_describe(const struct scope *scope)
{
    json_auto_t *lists = json_object();
    struct err err;

    if (!put(lists, "allow", json_array(), &err) || !put(lists, "deny", json_array(), &err))
        return NULL;
    for (size_t i = 0; i < scope->rule_count; i++) {
        const struct rule *rule = &scope->rules[i];
        AUTO(buf) words = {0};

        rule_describe(rule, &words);
        if (words.failed ||
            !append(json_object_get(lists, rule_list_name(rule)), json_text(words.data), &err))
            return NULL;
    }
    return MOVE(lists);
}

static bool add_route(json_t *routes, const struct rule *rule, const char *origin, struct err *err)
{
    const char *key = rule->type->route_key;
    const char *value = rule->subject ? rule->subject : json_string_value(rule->ops);
    json_auto_t *route = json_object();

    if (!put(route, "origin", json_string(origin), err) ||
        !put(route, "rule", json_string(rule->type->name), err) ||
        (key && !put(route, key, json_string(value), err)) ||
        (origin == rule->bucket_origin && !put(route, "virtual", json_true(), err)))
        return false;
    for (size_t i = 0; i < json_array_size(routes); i++)
        if (json_equal(json_array_get(routes, i), route))
            return true;
    return append(routes, MOVE(route), err);
}

json_t *scope_routes(const struct scope *scope)
{
    json_auto_t *routes = json_array();
    struct err err;

    for (size_t i = 0; i < scope->rule_count; i++) {
        const struct rule *rule = &scope->rules[i];

        if (!add_route(routes, rule, rule->origin, &err) ||
            (rule->bucket_origin && !add_route(routes, rule, rule->bucket_origin, &err)))
            return NULL;
    }
    return MOVE(routes);
}

bool scope_names_origin(const struct scope *scope, const char *origin)
{
    for (size_t i = 0; i < scope->allow_count; i++)
        if (rule_names_origin(&scope->rules[i], origin))
            return true;
    return false;
}

bool scope_follows(const struct scope *scope, const char *origin)
{
    for (size_t i = 0; i < json_array_size(scope->follow); i++)
        if (origin_matches(string_at(scope->follow, i), origin))
            return true;
    return false;
}
