/* graphql rules: the top-level fields of queries and mutations at one endpoint. */
#include "broker/policy/core/rule_type.h"
#include "broker/policy/rules/lint.h"
#include "broker/policy/rules/request_words.h"

#define NAME_BYTES LOWER UPPER DIGITS "_"

static const char *const ops[] = {"query", "mutation", NULL};

static bool check_field(const struct binding *binding, const char *key, struct buf *name)
{
    return text_only(buf_text(name), NAME_BYTES "*") ||
           field_fail(binding, key, "name a top-level field, or write * for any",
                      "\"%.200s\" is not a field's name", buf_text(name));
}

static bool parse(const struct binding *binding, struct rule *rule)
{
    if (!rule_read_op(binding, ops, rule) || !rule_read_path(binding, rule))
        return false;
    rule->patterns = rule_read_list(binding, "fields", SLOT_PATTERN, check_field, rule);
    return rule->patterns != NULL;
}

/* A group of parts is the fields of one operation. */
static bool check(struct checked_action *action, struct err *err)
{
    const struct action_http *http = &action->stated.http;

    for (size_t i = 0; i < action->part_count; i++) {
        const struct action_part *part = &action->parts[i];
        bool op_fits = part->starts_group
                           ? text_index(part->op, ops) >= 0 || text_equal(part->op, "subscription")
                           : i > 0 && text_equal(part->op, part[-1].op);

        if (!op_fits || !text_only(part->name, NAME_BYTES))
            return action_fail("operations", err);
    }
    /* Many servers prefer a document in the URL to the one in the body, which was judged. */
    if (text_equal(http->method, "POST") && http->query && *http->query)
        action->flaw = "has a query string beside its GraphQL body";
    return true;
}

/* A record has {"op", "fields": [names]} for each operation. */
static void put_parts(struct buf *out, const struct action *action)
{
    for (size_t i = 0; i < action->part_count; i++) {
        const struct action_part *part = &action->parts[i];

        if (part->starts_group) {
            json_put_open(out, NULL, '{');
            json_put_string(out, "op", part->op);
            json_put_open(out, "fields", '[');
        }
        json_put_string(out, NULL, part->name);
        if (i + 1 == action->part_count || part[1].starts_group) {
            json_put_close(out, ']');
            json_put_close(out, '}');
        }
    }
}

static void read_parts(const json_t *operations, struct arena *arena, struct action *action)
{
    JSON_EACH (i, operation, operations)
        action->part_count += json_array_size(json_object_get(operation, "fields"));
    struct action_part *next = arena_alloc(arena, action->part_count, sizeof *next);
    action->parts = next;
    JSON_EACH (i, operation, operations)
        JSON_EACH (j, field, json_object_get(operation, "fields"))
            *next++ = (struct action_part){json_get_string(operation, "op"),
                                           json_string_value(field), .starts_group = j == 0};
}

static bool has_field(const struct rule *rule, const struct action_part *part, unsigned flags)
{
    return rule_has_op(rule, part->op) && patterns_match(rule->patterns, part->name, flags);
}

static bool allows(const struct rule *rule, const struct checked_action *action,
                   const struct action_part *part)
{
    /* Clients add __typename by themselves, and it tells nothing. */
    bool harmless = text_equal(part->name, "__typename") && rule_has_op(rule, part->op);

    return (harmless || has_field(rule, part, 0)) &&
           pattern_matches(rule->subject, buf_text(&action->path.canonical));
}

static bool claims(const struct rule *rule, const struct checked_action *action)
{
    return path_might_match(&rule->folded, &action->path, 0);
}

static bool might_match(const struct rule *rule, const struct checked_action *action,
                        const struct action_part *part, UNUSED bool carries)
{
    return has_field(rule, part, MATCH_ANY_CASE) && claims(rule, action);
}

static size_t nearness(const struct rule *rule, const struct checked_action *action,
                       const struct action_part *part)
{
    size_t same_path = pattern_matches(rule->subject, buf_text(&action->path.canonical));

    return 2 * same_path + rule_has_op(rule, part->op);
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    buf_printf(out, "GraphQL %s ", json_string_value(rule->ops));
    buf_add_joined(out, rule->patterns, ", ");
    buf_printf(out, " at %s", rule->subject);
}

static void describe_parts(const struct checked_action *action, const struct action_part *parts,
                           size_t count, struct buf *out)
{
    for (size_t i = 0; i < count; i++) {
        buf_add_text(out, i ? ", " : "GraphQL ");
        if (i == 0 || !text_equal(parts[i].op, parts[i - 1].op))
            buf_printf(out, "%s ", parts[i].op);
        buf_add_text(out, parts[i].name);
    }
    buf_printf(out, " at %s", action->stated.http.path);
}

static bool read_words(struct request_words *words, struct reader first, struct err *err)
{
    if (!words_read_parts(words, first, err))
        return false;
    words->parts.at->starts_group = true;
    if (!words_choose_rule(words, words->verb) && text_equal(words->action.http.path, "/"))
        words->action.http.path = "/graphql";
    return true;
}

static bool can_match(const struct scope *scope, const struct rule *rule)
{
    for (size_t i = 0; i < json_array_size(rule->patterns); i++)
        if (strchr(string_at(rule->patterns, i), '*') ||
            lint_tries(scope, "%s %s%s %s", json_string_value(rule->ops), rule->origin,
                       rule->subject, string_at(rule->patterns, i)))
            return true;
    return false;
}

static void warn(struct lint *lint, const struct rule *rule)
{
    if (!rule->deny && has_field(rule, &(struct action_part){"mutation", "unlisted"}, 0))
        lint_warn(lint, rule, "allows every mutation; list the fields");
}

static const struct action_member members[] = {ACTION_PARTS("operations"), {0}};
static const struct action_member part_members[] = {
    PART_TEXT("op", op), PART_TEXT("field", name), PART_FLAG("first", starts_group), {0}};

const struct rule_type graphql_rules = {
    .name = "graphql",
    .keys = {{"path", IN_PATH}, {"fields"}},
    .parse = parse,
    .route_key = "path",
    .members = members,
    .part_members = part_members,
    .check = check,
    .put_parts = put_parts,
    .read_parts = read_parts,
    .allows = allows,
    .might_match = might_match,
    .claims = claims,
    .nearness = nearness,
    .advice = "use only the fields that it names",
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
    .hides_repository = true, /* in arguments and opaque ids */
    .unenforced = "fields",
    .verbs = ops,
    .forms = "query FIELD, mutation FIELD",
    .read_words = read_words,
    .can_match = can_match,
    .warn = warn,
    .narrowing = {.list_key = "fields", .overlap_key = "path"},
};
