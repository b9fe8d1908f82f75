/* http rules: methods on a path, perhaps with a query. A COPY or MOVE has two paths. */
#include "broker/policy/core/query_string.h"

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

static bool copies(const char *method)
{
    return text_equal(method, "COPY") || text_equal(method, "MOVE");
}

static bool read_destination(struct action *action, json_t *path, struct err *err)
{
    json_auto_t *value = json_object();

    if (!copies(action->method))
        return action_fail("destination", err);
    if (json_object_update(value, action->value) != 0 || json_object_set(value, "path", path) != 0)
        return err_no_memory(err);
    json_object_del(value, "destination");
    if (!action_parse(value, &action->destination, err))
        return false;
    if (action->destination->flaw && !action->flaw)
        action->flaw = "has a Destination that servers read in different ways";
    action->parts[1] = action->destination->parts[0];
    return true;
}

static bool read_action(struct action *action, struct err *err)
{
    json_t *destination = json_object_get(action->value, "destination");
    const char *override = NULL;

    action->upgrade = json_get_bool(action->value, "upgrade");
    if (text_equal(action->method, "TRACE") || text_equal(action->method, "CONNECT"))
        action->flaw = "has a method that is never forwarded";
    if (!query_find_override(reader_of_text(action->query), &override, err) ||
        !action_make_parts(action, destination ? 2 : 1, err))
        return false;
    if (override)
        action->flaw = "overrides its method or its user in the query";
    action->parts[0] = (struct part){action->method, action->raw_path};
    return !destination || read_destination(action, destination, err);
}

static bool has_method(const struct rule *rule, const char *method)
{
    return json_has_string(rule->ops, method) || json_has_string(rule->ops, "*");
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    unsigned flags = json_get_bool(rule->normal, "python_names") ? MATCH_PYTHON : 0;
    const char *path = buf_text(&action_of_part(action, part)->path);

    if (!has_method(rule, part->op) || !pattern_matches_as(rule->subject, path, flags))
        return false;
    const json_t *query = json_object_get(rule->normal, "query");
    return (!action->upgrade || json_get_bool(rule->normal, "websocket")) &&
           (!query || query_allows(query, action));
}

/* Whether the rule names the method, or one whose work the method does at that end. */
static bool might_have_method(const struct rule *rule, const char *method, bool at_destination)
{
    if (has_method(rule, method))
        return true;
    /* What stood at the destination is deleted first. */
    if (at_destination)
        return has_method(rule, "PUT") || has_method(rule, "MKCOL") || has_method(rule, "DELETE");
    if (text_equal(method, "MOVE") && has_method(rule, "DELETE"))
        return true;
    /* A HEAD shows part of what a GET does, and a copy can be read where it lands. */
    return (text_equal(method, "HEAD") || copies(method)) && has_method(rule, "GET");
}

/* It also refuses GraphQL and AWS requests, but git is judged by git rules alone. */
static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    const struct action *end = action_of_part(action, part);

    (void)carries;
    if (action->type == &git_rules ||
        (rule->deny && json_get_bool(rule->normal, "websocket") && !action->upgrade) ||
        !might_have_method(rule, action->method, end != action))
        return false;
    /* Only the server knows whether an end of a copy is a file or a folder. */
    return (copies(action->method) ? path_might_hold_match : path_might_match)(rule, end) &&
           query_might_match(json_object_get(rule->normal, "query"), rule->deny, action);
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    const char *path = buf_text(&action_of_part(action, part)->path);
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
    if (action_of_part(action, parts) != action)
        buf_printf(out, "%s to %s", parts->op, parts->name);
    else
        buf_printf(out, "%s %s", action->upgrade ? "a WebSocket at" : parts->op, parts->name);
    if (count > 1)
        buf_printf(out, " to %s", parts[1].name);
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
