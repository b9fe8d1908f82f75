/* aws rules: actions of one service. AWS enforces them through the session policy; chit checks
 * the service, and the action where the request shows it. */
#include "broker/policy/core/model.h"

#include <string.h>

enum { IAM_MATCH = MATCH_FLAT | MATCH_ANY_CASE };

static bool read_iam_action(const struct binding *binding, const char *key, const char *text,
                            struct buf *out, struct err *err)
{
    if (!params_expand(binding, key, text, SLOT_PATTERN, out, err))
        return false;
    const char *name = buf_text(out);
    size_t prefix_len = strspn(name, LOWER DIGITS "-");
    if (prefix_len && name[prefix_len] == ':')
        name += prefix_len + 1;
    return text_only(name, LOWER UPPER DIGITS "*") ||
           field_fail(binding, key, err, "write it like GetItem, dynamodb:GetItem or Describe*",
                      "\"%.200s\" is not an action", buf_text(out));
}

static bool read_resource(const struct binding *binding, const char *key, const char *text,
                          struct buf *out, struct err *err)
{
    if (!params_expand(binding, key, text, SLOT_PATTERN, out, err))
        return false;
    return text_starts(buf_text(out), "arn:") || text_equal(buf_text(out), "*") ||
           field_fail(binding, key, err, "write an ARN, or * for any resource",
                      "\"%.200s\" is not a resource", buf_text(out));
}

static bool add_service_prefixes(const char *service, json_t *actions, struct err *err)
{
    for (size_t i = 0; i < json_array_size(actions); i++) {
        const char *name = string_at(actions, i);

        if (!strchr(name, ':') &&
            json_array_set_new(actions, i, json_pack("s++", service, ":", name)) != 0)
            return err_no_memory(err);
    }
    return true;
}

static bool parse(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err)
{
    const char *service = "";

    if (!field_string(binding, written, "aws", &service, err))
        return false;
    if (!text_only(service, LOWER DIGITS "-") || !text_is_name(service))
        return field_fail(binding, "aws", err, "write its signing name, like dynamodb or sqs",
                          "\"%.64s\" is not a service", service);
    return put(rule->normal, "aws", json_string(service), err) &&
           field_put_list(binding, written, "actions", read_iam_action, rule->normal, err) &&
           add_service_prefixes(service, json_object_get(rule->normal, "actions"), err) &&
           field_put_list(binding, written, "resources", read_resource, rule->normal, err);
}

/* A claimed operation may or may not be what the service runs, so the request must pass both as
 * that and as one whose operation is not known. */
static bool read_action(struct action *action, struct err *err)
{
    const char *claimed = action_text(action->value, "claimed_operation");
    struct part part = {action_text(action->value, "service"),
                        action_text(action->value, "operation")};

    if (!part.op || (!part.name && json_object_get(action->value, "operation")) ||
        ((!claimed || part.name) && json_object_get(action->value, "claimed_operation")))
        return action_fail("service or operation", err);
    action->flaw = NULL; /* no rule reads the path, and AWS puts encoded ARNs in it */
    if (!action_make_parts(action, claimed ? 2 : 1, err))
        return false;
    action->parts[0] = part;
    if (claimed)
        action->parts[1] = (struct part){part.op, claimed};
    return true;
}

static bool covers(const struct rule *rule, const struct part *part)
{
    const json_t *actions = json_object_get(rule->normal, "actions");

    if (!text_equal(json_string_value(rule->ops), part->op))
        return false;
    for (size_t i = 0; part->name && i < json_array_size(actions); i++)
        if (pattern_matches_as(strchr(string_at(actions, i), ':') + 1, part->name, IAM_MATCH))
            return true;
    return !part->name;
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    (void)action;
    return covers(rule, part);
}

/* A session policy holds only its own grant's rules. So where the request does not show whether
 * the rule applies, AWS decides if that grant carries it, and otherwise chit refuses. */
static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    if (action->type != &aws_rules || !covers(rule, part))
        return false;
    return !carries ||
           (part->name && json_has_string(json_object_get(rule->normal, "resources"), "*"));
}

static bool claims(const struct rule *rule, const struct action *action)
{
    (void)rule, (void)action;
    return true;
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    (void)action;
    return text_equal(json_string_value(rule->ops), part->op);
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    buf_add_joined(out, json_object_get(rule->normal, "actions"), ", ");
    buf_add_text(out, " for ");
    buf_add_joined(out, json_object_get(rule->normal, "resources"), ", ");
}

static void describe_parts(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out)
{
    if (parts->name)
        buf_printf(out, "%s:%s", parts->op, parts->name);
    else
        buf_printf(out, "%s %s of %s", action->method, action->raw_path, parts->op);
    if (count > 1)
        buf_printf(out, ", which names %s", parts[1].name);
}

const struct rule_type aws_rules = {
    .name = "aws",
    .keys = (const char *const[]){"aws", "actions", "resources", "origin", "approval", NULL},
    .next_step = "use only the actions that it names",
    .parse = parse,
    .read = read_action,
    .allows = allows,
    .denies = denies,
    .claims = claims,
    .nearness = nearness,
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
    .route_key = "service",
};
