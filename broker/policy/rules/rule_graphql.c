/* graphql rules: the top-level fields of queries and mutations at one endpoint. */
#include "broker/policy/core/model.h"

#include <string.h>

#define NAME_BYTES LOWER UPPER DIGITS "_"

static bool read_field(const struct binding *binding, const char *key, const char *text,
                       struct buf *out, struct err *err)
{
    if (!params_expand(binding, key, text, SLOT_PATTERN, out, err))
        return false;
    return text_only(buf_text(out), NAME_BYTES "*") ||
           field_fail(binding, key, err, "name a top-level field, or write * for any",
                      "\"%.200s\" is not a field's name", buf_text(out));
}

static bool parse(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err)
{
    static const char *const ops[] = {"query", "mutation", NULL};
    const char *op = "";
    size_t index;

    return field_string(binding, written, "graphql", &op, err) &&
           field_choice(binding, "graphql", op, ops, &index, err) &&
           put(rule->normal, "graphql", json_string(op), err) &&
           path_parse_rule(binding, written, rule, err) &&
           field_put_list(binding, written, "fields", read_field, rule->normal, err);
}

static bool read_operation(const json_t *operation, struct part **next)
{
    const json_t *fields = json_object_get(operation, "fields");
    const char *op = action_text(operation, "op");

    if (!text_equal(op, "query") && !text_equal(op, "mutation") && !text_equal(op, "subscription"))
        return false;
    for (size_t i = 0; i < json_array_size(fields); i++) {
        if (!text_only(string_at(fields, i), NAME_BYTES))
            return false;
        *(*next)++ = (struct part){op, string_at(fields, i)};
    }
    return json_array_size(fields) > 0;
}

static bool read_action(struct action *action, struct err *err)
{
    const json_t *operations = json_object_get(action->value, "operations");
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(operations); i++)
        count += json_array_size(json_object_get(json_array_get(operations, i), "fields"));
    if (!action_make_parts(action, count, err))
        return false;
    struct part *next = action->parts;
    for (size_t i = 0; i < json_array_size(operations); i++)
        if (!read_operation(json_array_get(operations, i), &next))
            return action_fail("operations", err);
    /* Many servers prefer a document in the URL to the one in the body, which was judged. */
    if (text_equal(action->method, "POST") && action->query && *action->query)
        action->flaw = "has a query string beside its GraphQL body";
    return true;
}

static bool has_field(const struct rule *rule, const struct part *part, unsigned flags)
{
    return text_equal(json_string_value(rule->ops), part->op) &&
           patterns_match(json_object_get(rule->normal, "fields"), part->name, flags);
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    /* Clients add __typename by themselves, and it tells nothing. */
    bool harmless =
        text_equal(part->name, "__typename") && text_equal(json_string_value(rule->ops), part->op);

    return (harmless || has_field(rule, part, 0)) &&
           pattern_matches(rule->subject, buf_text(&action->path));
}

static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    (void)carries;
    return action->type == &graphql_rules && has_field(rule, part, MATCH_ANY_CASE) &&
           path_might_match(rule, action);
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    size_t same_path = pattern_matches(rule->subject, buf_text(&action->path));

    return 2 * same_path + text_equal(json_string_value(rule->ops), part->op);
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    buf_printf(out, "GraphQL %s ", json_string_value(rule->ops));
    buf_add_joined(out, json_object_get(rule->normal, "fields"), ", ");
    buf_printf(out, " at %s", rule->subject);
}

static void describe_parts(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out)
{
    for (size_t i = 0; i < count; i++) {
        buf_add_text(out, i ? ", " : "GraphQL ");
        if (i == 0 || !text_equal(parts[i].op, parts[i - 1].op))
            buf_printf(out, "%s ", parts[i].op);
        buf_add_text(out, parts[i].name);
    }
    buf_printf(out, " at %s", action->raw_path);
}

const struct rule_type graphql_rules = {
    .name = "graphql",
    .keys = (const char *const[]){"graphql", "path", "fields", "origin", "approval", NULL},
    .next_step = "use only the fields that it names",
    .parse = parse,
    .read = read_action,
    .allows = allows,
    .denies = denies,
    .claims = path_might_match,
    .nearness = nearness,
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
    .route_key = "path",
};
