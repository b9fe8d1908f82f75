/* TRANSITION: the calls of the keeper and the gateway that still take JSON. */
#include "broker/policy/policy.h"

#include "broker/policy/core/rule_type.h"
#include "broker/policy/rules/graphql_document.h"

bool action_parse(json_t *value, struct action **out, struct err *err)
{
    const char *query = json_get_string(value, "query");
    struct checked_action *action = NULL;

    if (!query && json_object_get(value, "query"))
        return action_fail("query", err);
    if (!action_read(value, json_get_string(value, "origin"), query, &action, err))
        return false;
    *out = &action->stated;
    return true;
}

bool action_from_record(const json_t *record, struct action **out, struct err *err)
{
    struct checked_action *action = NULL;

    if (!action_read_record(record, &action, err))
        return false;
    *out = &action->stated;
    return true;
}

void action_drop(struct action **slot)
{
    struct checked_action *action = (struct checked_action *)MOVE(*slot);

    checked_action_drop(&action);
}

const char *action_origin(const struct action *action)
{
    return action->origin;
}

json_t *action_record(const struct action *action)
{
    AUTO(buf) text = {0};

    action_put(&text, NULL, CHECKED(action));
    return json_loads(text.data, 0, NULL);
}

bool graphql_operations(struct reader body, json_t **out, struct err *err)
{
    struct action action = {0};
    AUTO(arena) arena = {0};
    AUTO(buf) text = {0};

    if (!graphql_read_parts(body, &arena, &action, err))
        return false;
    json_put_open(&text, NULL, '[');
    rule_type_find("graphql")->put_parts(&text, &action);
    json_put_close(&text, ']');
    return json_parse(reader_of(text.data, text.len), out, err);
}

bool query_find_override(struct reader query, const char **out, struct err *err)
{
    (void)err;
    *out = query_override(query);
    return true;
}

static const struct secret_facts *facts_of(const json_t *secret, struct arena *arena)
{
    static const struct secret_facts kinds[] = {
        {.kind = "aws", .powers = {.signs_aws = true, .holds_s3 = true, .ends = true}},
        {.kind = "github-app", .powers = {.holds_repo = true, .ends = true}},
        {.kind = "gitlab", .powers = {.holds_repo = true, .ends = true}},
        {.kind = "gitea", .powers = {.ends = true}},
        {.kind = "kubernetes", .powers = {.ends = true}},
        {.kind = "gcp", .powers = {.holds_s3 = true}},
    };
    const json_t *list = json_object_get(secret, "origins");
    const char **origins = arena_alloc(arena, json_array_size(list), sizeof *origins);
    struct secret_facts *facts = arena_alloc(arena, 1, sizeof *facts);

    *facts = (struct secret_facts){json_get_string(secret, "name"),
                                   json_get_string(secret, "kind") ?: "static", origins};
    for (; string_at(list, facts->origin_count); facts->origin_count++)
        origins[facts->origin_count] = string_at(list, facts->origin_count);
    facts->powers.ends = json_get_string(json_object_get(secret, "settings"), "revoke_url") != NULL;
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (text_equal(kinds[i].kind, facts->kind))
            facts->powers = kinds[i].powers;
    facts->powers.minted = !text_equal(facts->kind, "static");
    return secret ? facts : NULL;
}

bool template_check_secret(const struct template *template, const json_t *secret, struct err *err)
{
    AUTO(arena) arena = {0};

    return template_fits_secret(template, facts_of(secret, &arena), err);
}

bool scope_check_secret(const struct scope *scope, const json_t *secret, struct err *err)
{
    AUTO(arena) arena = {0};

    return scope_fits_secret(scope, facts_of(secret, &arena), err);
}
