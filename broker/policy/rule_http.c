/* http rules: methods on a path, perhaps with a query. */
#include "broker/policy/query.h"

#include <string.h>

static bool read_method(const struct binding *binding, const char *key, const char *text,
                        struct buf *out, struct err *err)
{
    /* Not CONNECT, which would tunnel, or TRACE, which would echo the credential. */
    static const char *const methods[] = {
        "GET",  "HEAD", "POST",  "PUT",    "PATCH",    "DELETE",    "OPTIONS", "QUERY", "COPY",
        "MOVE", "LOCK", "MKCOL", "UNLOCK", "PROPFIND", "PROPPATCH", "REPORT",  "*",     NULL,
    };
    size_t index;

    buf_add_text(out, text);
    return field_choice(binding, key, text, methods, &index, err);
}

static bool parse(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err)
{
    bool websocket = false, python = false;

    if (binding->deny && json_is_object(json_object_get(written, "query")) &&
        json_object_size(json_object_get(written, "query")) == 0)
        return field_fail(binding, "query", err, "name the keys to refuse, or remove it",
                          "is empty");
    if (json_object_get(written, "python_names") && binding->deny)
        return field_fail(binding, "python_names", err, "write a deny rule for each spelling",
                          "is only for an allow rule");
    return field_put_list(binding, written, "http", read_method, rule->normal, err) &&
           path_parse_rule(binding, written, rule, err) &&
           query_parse_rule(binding, written, rule->normal, err) &&
           field_bool(binding, written, "websocket", &websocket, err) &&
           put(rule->normal, "websocket", json_boolean(websocket), err) &&
           field_bool(binding, written, "python_names", &python, err) &&
           (!python || put(rule->normal, "python_names", json_true(), err));
}

static bool read_action(struct action *action, struct err *err)
{
    action->upgrade = json_get_bool(action->value, "upgrade");
    if (text_equal(action->method, "TRACE") || text_equal(action->method, "CONNECT"))
        action->flaw = "has a method that is never forwarded";
    if (query_overrides_method(action))
        action->flaw = "overrides its method in the query";
    if (!action_make_parts(action, 1, err))
        return false;
    action->parts[0] = (struct part){action->method, action->raw_path};
    return true;
}

static bool has_method(const struct rule *rule, const char *method)
{
    return json_has_string(rule->ops, method) || json_has_string(rule->ops, "*");
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    unsigned flags = json_get_bool(rule->normal, "python_names") ? MATCH_PYTHON : 0;

    if (!has_method(rule, part->op) ||
        !pattern_matches_as(rule->subject, buf_text(&action->path), flags))
        return false;
    const json_t *query = json_object_get(rule->normal, "query");
    return (!action->upgrade || json_get_bool(rule->normal, "websocket")) &&
           (!query || query_allows(query, action));
}

/* It also refuses GraphQL and AWS requests, but git is judged by git rules alone. */
static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    (void)part, (void)carries;
    if (action->type == &git_rules ||
        (rule->deny && json_get_bool(rule->normal, "websocket") && !action->upgrade))
        return false;
    /* A HEAD shows part of what a GET does. */
    if (!has_method(rule, action->method) &&
        !(text_equal(action->method, "HEAD") && has_method(rule, "GET")))
        return false;
    return path_might_match(rule, action) &&
           query_might_match(json_object_get(rule->normal, "query"), rule->deny, action);
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    const char *path = buf_text(&action->path);
    size_t shared = pattern_matches(rule->subject, path) ? PATTERN_MAX + strlen(rule->subject) / 2
                                                         : common_prefix(rule->subject, path);

    return 2 * shared + has_method(rule, part->op);
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    if (json_has_string(rule->ops, "*"))
        buf_add_text(out, "any method at");
    else
        buf_add_joined(out, rule->ops, ", ");
    buf_printf(out, " %s", rule->subject);
    query_describe(json_object_get(rule->normal, "query"), out);
    if (json_get_bool(rule->normal, "websocket"))
        buf_add_text(out, rule->deny ? " as a WebSocket" : ", also as a WebSocket");
}

static void describe_parts(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out)
{
    (void)count;
    buf_printf(out, "%s %s", action->upgrade ? "a WebSocket at" : parts->op, parts->name);
}

const struct rule_type http_rules = {
    .name = "http",
    .keys = (const char *const[]){"http", "path", "query", "websocket", "python_names", "origin",
                                  "approval", NULL},
    .next_step = "use a method and path that it names",
    .parse = parse,
    .read = read_action,
    .allows = allows,
    .denies = denies,
    .nearness = nearness,
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
};
