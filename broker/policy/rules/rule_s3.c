/* s3 rules: operations on the keys below a prefix. AWS takes a key as it is, but MinIO and
 * other stores on a file system clean it like a path. So an allow rule is held against the key's
 * bytes, a deny rule also against the cleaned key, and a dot segment is refused. */
#include "broker/policy/core/model.h"

#include <string.h>

enum { BUCKET_MAX = 222 };

static const char *const ops[] = {"read", "list", "write", "delete", NULL};

static bool read_op(const struct binding *binding, const char *key, const char *text,
                    struct buf *out, struct err *err)
{
    size_t index;

    buf_add_text(out, text);
    return field_choice(binding, key, text, ops, &index, err);
}

static bool parse_bucket(const struct binding *binding, const json_t *written, struct rule *rule,
                         struct err *err)
{
    const char *host = strstr(rule->origin, "://") + strlen("://");
    AUTO(buf) bucket = {0};

    if (!field_text(binding, written, "bucket", SLOT_LITERAL, &bucket, err))
        return false;
    if (!text_only(buf_text(&bucket), LOWER DIGITS ".-_") || strchr(".-_", *bucket.data) ||
        bucket.len > BUCKET_MAX || strstr(bucket.data, ".."))
        return field_fail(binding, "bucket", err,
                          "name one bucket, in lower-case letters, digits, '.' and '-'",
                          "\"%.200s\" is not a bucket's name", buf_text(&bucket));
    if (!put_buf(rule->normal, "bucket", &bucket, err))
        return false;
    rule->subject = json_get_string(rule->normal, "bucket");
    /* An address or a wildcard has no virtual-host style. */
    if (strchr("*[", *host) || text_only(host, DIGITS ".:"))
        return true;
    rule->bucket_origin =
        text_format("%.*s%s.%s", (int)(host - rule->origin), rule->origin, rule->subject, host);
    return rule->bucket_origin || err_no_memory(err);
}

static bool parse_prefix(const struct binding *binding, const json_t *written, struct rule *rule,
                         struct err *err)
{
    AUTO(buf) prefix = {0};

    if (json_object_get(written, "prefix") &&
        !field_text(binding, written, "prefix", SLOT_LITERAL, &prefix, err))
        return false;
    const char *text = buf_text(&prefix);
    /* These three are special in the session policy that is made from the rule. */
    if (strpbrk(text, "*?$"))
        return field_fail(binding, "prefix", err, "a prefix covers all keys below it",
                          "is a literal, and may not hold '*', '?' or '$'");
    if (prefix.len && (text[prefix.len - 1] != '/' || text[0] == '/'))
        return field_fail(binding, "prefix", err, "write it like reports/ or reports/2030/",
                          "\"%.200s\" must end in '/', and not start with one", text);
    return put_buf(rule->normal, "prefix", &prefix, err);
}

static bool parse(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err)
{
    return field_put_list(binding, written, "s3", read_op, rule->normal, err) &&
           parse_bucket(binding, written, rule, err) && parse_prefix(binding, written, rule, err);
}

static bool is_op(const char *op)
{
    for (const char *const *known = ops; *known; known++)
        if (text_equal(*known, op))
            return true;
    return false;
}

/* On Windows a backslash parts segments too. */
#define SEPARATORS "/\\"

static bool has_dot_segment(const char *key)
{
    while (*key) {
        size_t len = strcspn(key, SEPARATORS);

        if ((len == 1 || len == 2) && strspn(key, ".") == len)
            return true;
        key += len + strspn(key + len, SEPARATORS);
    }
    return false;
}

static bool read_action(struct action *action, struct err *err)
{
    const json_t *objects = json_object_get(action->value, "objects");

    action->flaw = NULL; /* the keys are judged, not the path */
    if (!action_make_parts(action, json_array_size(objects), err))
        return false;
    for (size_t i = 0; i < action->part_count; i++) {
        const json_t *object = json_array_get(objects, i);
        struct part part = {action_text(object, "op"), action_text(object, "key"),
                            action_text(object, "bucket")};

        if (!is_op(part.op) || !part.name || !part.bucket)
            return action_fail("objects", err);
        if (has_dot_segment(part.name))
            action->flaw = "names a key with a dot segment, which servers read in different ways";
        action->parts[i] = part;
    }
    return true;
}

static const char *prefix_of(const struct rule *rule)
{
    return json_get_string(rule->normal, "prefix");
}

static bool covers(const struct rule *rule, const struct part *part)
{
    return json_has_string(rule->ops, part->op) && text_equal(rule->subject, part->bucket);
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    (void)action;
    return covers(rule, part) && text_starts(part->name, prefix_of(rule));
}

/* Takes one byte of a key as a cleaning store reads it, or 0 at the end. MinIO keeps the object
 * "folder/" under the name "folder__XLDIR__", and answers to both. */
static char take_cleaned(const char **key)
{
    size_t len = text_equal(*key, "__XLDIR__") ? strlen(*key) : strspn(*key, SEPARATORS);

    if (**key == '\0')
        return '\0';
    if (len == 0)
        return *(*key)++;
    *key += len;
    return '/';
}

static bool starts_when_cleaned(const char *key, const char *start)
{
    key += strspn(key, SEPARATORS);
    start += strspn(start, SEPARATORS);
    while (*start)
        if (take_cleaned(&start) != take_cleaned(&key))
            return false;
    return true;
}

static bool might_start(const char *key, const char *start)
{
    return text_starts(key, start) || starts_when_cleaned(key, start);
}

static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    (void)carries;
    if (action->type != &s3_rules || !covers(rule, part))
        return false;
    /* Listing a shorter prefix would show the refused keys too. */
    return might_start(part->name, prefix_of(rule)) ||
           (text_equal(part->op, "list") && might_start(prefix_of(rule), part->name));
}

static bool claims(const struct rule *rule, const struct action *action)
{
    struct reader in = reader_of_text(buf_text(&action->folded[FOLD_DECODE_SLASHES])), first;

    return text_equal(rule->bucket_origin, action->origin) ||
           (reader_skip(&in, "/") && reader_field(&in, '/', &first) &&
            reader_is(first, rule->subject));
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    size_t same_bucket = text_equal(rule->subject, part->bucket);

    (void)action;
    return (2 * same_bucket + json_has_string(rule->ops, part->op)) * PATTERN_MAX +
           common_prefix(prefix_of(rule), part->name);
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    buf_add_joined(out, rule->ops, ", ");
    buf_printf(out, " below s3://%s/%s", rule->subject, prefix_of(rule));
}

static void describe_parts(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out)
{
    (void)action;
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "%s%s s3://%s/%s", i ? ", " : "", parts[i].op, parts[i].bucket,
                   parts[i].name);
}

const struct rule_type s3_rules = {
    .name = "s3",
    .keys = (const char *const[]){"s3", "bucket", "prefix", "origin", "approval", NULL},
    .next_step = "stay within its bucket and prefix",
    .parse = parse,
    .read = read_action,
    .allows = allows,
    .denies = denies,
    .claims = claims,
    .nearness = nearness,
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
    .route_key = "bucket",
};
