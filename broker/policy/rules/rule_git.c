/* git rules: fetching a repository, and pushing to some of its refs. LFS counts as either. */
#include "broker/policy/core/model.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

static const char *const ops[] = {"fetch", "push", NULL};

static bool is_push(const char *op)
{
    return text_equal(op, "push");
}

static bool is_operation(const struct action *action, const char *name)
{
    return action->lfs && text_equal(action_text(action->value, "operation"), name);
}

/* A lock holds for every branch, so removing another user's is like a push to all of them. */
static bool forces_unlock(const struct action *action)
{
    return is_operation(action, "force-unlock");
}

static bool has_all_refs(const json_t *refs)
{
    return json_has_string(refs, "**") || json_has_string(refs, "refs/**");
}

/* Appends the repository without case, outer slashes or ".git". False if a server might take it
 * for another one. */
static bool add_repo(const char *text, struct buf *out)
{
    struct reader in = reader_of_text(text), segment;
    bool plain = true;
    uint8_t byte;

    reader_skip(&in, "/");
    reader_chop(&in, "/");
    while (reader_byte(&in, &byte)) {
        plain &= byte > ' ' && !strchr("%;\\?#:", byte);
        buf_add_char(out, (char)tolower(byte));
    }
    in = reader_of(out->data, out->len);
    reader_chop(&in, ".git");
    buf_truncate(out, in.left);
    if (in.left == 0 || reader_chop(&in, ".git") || reader_chop(&in, "/"))
        return false;
    while (reader_field(&in, '/', &segment))
        plain &= segment.left && !reader_is(segment, ".") && !reader_is(segment, "..");
    return plain;
}

/* The rules of git-check-ref-format. */
static bool is_ref(const char *name, bool is_pattern)
{
    struct reader in = reader_of_text(name), segment;

    for (const char *at = name; *at; at++)
        if ((unsigned char)*at <= ' ' || strchr("~^:?[\\\x7F", *at) || (*at == '*' && !is_pattern))
            return false;
    if (!reader_skip(&in, "refs/") || in.left == 0 || strstr(name, "..") || strstr(name, "@{") ||
        reader_chop(&in, "/") || reader_chop(&in, "."))
        return false;
    while (reader_field(&in, '/', &segment))
        if (segment.left == 0 || reader_peek(&segment) == '.' || reader_chop(&segment, ".lock"))
            return false;
    return true;
}

static bool read_ref(const struct binding *binding, const char *key, const char *text,
                     struct buf *out, struct err *err)
{
    if (!params_expand(binding, key, text, SLOT_PATTERN, out, err))
        return false;
    return text_equal(buf_text(out), "**") || is_ref(buf_text(out), true) ||
           field_fail(binding, key, err, "write it in full, like refs/heads/main or refs/tags/v*",
                      "\"%.200s\" is not the name of a ref", buf_text(out));
}

static bool parse_push(const struct binding *binding, const json_t *written, struct rule *rule,
                       struct err *err)
{
    bool deletes = false;

    /* A deny rule without refs refuses every push. */
    if ((!binding->deny || json_object_get(written, "refs")) &&
        !field_put_list(binding, written, "refs", read_ref, rule->normal, err))
        return false;
    return field_bool(binding, written, "delete", &deletes, err) &&
           put(rule->normal, "delete", json_boolean(deletes), err);
}

static bool parse(const struct binding *binding, const json_t *written, struct rule *rule,
                  struct err *err)
{
    AUTO(buf) text = {0};
    AUTO(buf) repo = {0};
    const char *op = "";
    size_t index;

    if (!field_string(binding, written, "git", &op, err) ||
        !field_choice(binding, "git", op, ops, &index, err) ||
        !field_text(binding, written, "repo", SLOT_PATTERN, &text, err))
        return false;
    if (!add_repo(buf_text(&text), &repo) && !repo.failed)
        return field_fail(binding, "repo", err, "write its path on the server, like acme/app",
                          "\"%.200s\" is not a repository", buf_text(&text));
    if (!put(rule->normal, "git", json_string(op), err) ||
        !put_buf(rule->normal, "repo", &repo, err))
        return false;
    rule->subject = json_get_string(rule->normal, "repo");
    if (is_push(op))
        return parse_push(binding, written, rule, err);
    if (json_object_get(written, "refs") || json_object_get(written, "delete"))
        return field_fail(binding, json_object_get(written, "refs") ? "refs" : "delete", err,
                          "remove it; a fetch reads the whole repository", "is only for a push");
    return true;
}

/* The gateway says which repository and operation a request is for; its path must agree. */
static bool path_agrees(const struct action *action, const char *op)
{
    struct reader in = reader_of_text(buf_text(&action->folded[FOLD_KEEP_SLASHES]));

    if (!reader_skip(&in, "/") || !reader_skip(&in, buf_text(&action->repo)))
        return false;
    reader_skip(&in, ".git");
    if (action->lfs)
        return reader_skip(&in, "/info/lfs/") || reader_skip(&in, "/gitlab-lfs/");
    return reader_is(in, "/info/refs") ||
           reader_is(in, is_push(op) ? "/git-receive-pack" : "/git-upload-pack");
}

static bool is_object_id(const char *id)
{
    return text_only(id, DIGITS "abcdefABCDEF") && (strlen(id) == 40 || strlen(id) == 64);
}

static bool read_refs(struct action *action, const json_t *refs, struct err *err)
{
    for (size_t i = 0; i < json_array_size(refs); i++) {
        json_t *update = json_array_get(refs, i);
        const char *name = action_text(update, "ref"), *new_id = action_text(update, "new");

        if (!name || !is_object_id(action_text(update, "old")) || !is_object_id(new_id))
            return action_fail("refs", err);
        if (!is_ref(name, false))
            action->flaw = "names a ref that git would not accept";
        action->parts[i] = (struct part){"push", name, NULL, text_only(new_id, "0")};
        /* git deletes a ref without a check if it has no object with that old id. */
        if (action->parts[i].deletes && !put(update, "old_claimed", json_true(), err))
            return false;
    }
    return true;
}

static bool read_action(struct action *action, struct err *err)
{
    const char *op = action_text(action->value, "op"), *repo = action_text(action->value, "repo");
    const json_t *refs = json_object_get(action->value, "refs");
    size_t count = json_array_size(refs);

    if (!repo || !(is_push(op) || text_equal(op, "fetch")))
        return action_fail("op or repo", err);
    if (refs && (!json_is_array(refs) || !is_push(op)))
        return action_fail("refs", err);
    action->lfs = json_get_bool(action->value, "lfs");
    action->preamble = is_push(op) && count == 0 && !forces_unlock(action);
    bool plain = add_repo(repo, &action->repo);
    if (!action->flaw && (!plain || !path_agrees(action, op)))
        action->flaw = "does not name its repository plainly";
    if (!buf_check(&action->repo, err) || !action_make_parts(action, MAX(count, 1), err))
        return false;
    action->parts[0].op = op;
    return read_refs(action, refs, err);
}

static bool covers(const struct rule *rule, const struct action *action, const struct part *part)
{
    return text_equal(json_string_value(rule->ops), part->op) &&
           pattern_matches(rule->subject, buf_text(&action->repo));
}

static bool allows(const struct rule *rule, const struct action *action, const struct part *part)
{
    const json_t *refs = json_object_get(rule->normal, "refs");

    if (!covers(rule, action, part))
        return false;
    if (forces_unlock(action))
        return has_all_refs(refs) || json_has_string(refs, "refs/heads/**");
    return !part->name || ((!part->deletes || json_get_bool(rule->normal, "delete")) &&
                           patterns_match(refs, part->name, 0));
}

static bool denies(const struct rule *rule, const struct action *action, const struct part *part,
                   bool carries)
{
    const json_t *refs = json_object_get(rule->normal, "refs");

    (void)carries;
    if (action->type != &git_rules || !covers(rule, action, part))
        return false;
    if (json_get_bool(rule->normal, "delete") && !part->deletes)
        return false;
    if (!refs || forces_unlock(action))
        return true;
    /* Discovery passes, so that git gets as far as printing the refused ref. */
    if (!part->name)
        return action->lfs && has_all_refs(refs);
    /* A server may keep its refs on a file system that ignores case. */
    return patterns_match(refs, part->name, MATCH_ANY_CASE);
}

static size_t nearness(const struct rule *rule, const struct action *action,
                       const struct part *part)
{
    const json_t *refs = json_object_get(rule->normal, "refs");
    size_t same_op = text_equal(json_string_value(rule->ops), part->op), shared = 0;
    size_t same_repo = pattern_matches(rule->subject, buf_text(&action->repo));

    for (size_t i = 0; part->name && i < json_array_size(refs); i++)
        shared = MAX(shared, common_prefix(string_at(refs, i), part->name));
    return (2 * same_repo + same_op) * PATTERN_MAX + shared;
}

static void describe_rule(const struct rule *rule, struct buf *out)
{
    const json_t *refs = json_object_get(rule->normal, "refs");
    const char *verb = "push";

    if (!is_push(json_string_value(rule->ops))) {
        buf_printf(out, "fetch %s", rule->subject);
        return;
    }
    if (json_get_bool(rule->normal, "delete"))
        verb = rule->deny ? "delete" : "push or delete";
    buf_printf(out, "%s %s", verb, refs ? "" : "any ref");
    buf_add_joined(out, refs, ", ");
    buf_printf(out, " %s %s", json_get_bool(rule->normal, "delete") ? "in" : "to", rule->subject);
}

static void describe_parts(const struct action *action, const struct part *parts, size_t count,
                           struct buf *out)
{
    const char *repo = buf_text(&action->repo);

    if (!parts->name) {
        if (forces_unlock(action))
            buf_printf(out, "force an LFS lock off in %s", repo);
        else if (is_operation(action, "lock") || is_operation(action, "unlock"))
            buf_printf(out, "%s an LFS file of %s", action_text(action->value, "operation"), repo);
        else if (is_push(parts->op))
            buf_printf(out, "push %sto %s", action->lfs ? "LFS objects " : "", repo);
        else
            buf_printf(out, "fetch %s%s", action->lfs ? "LFS objects of " : "", repo);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const char *verb = parts[i].deletes ? "delete " : "push ";
        bool same_verb = i && parts[i].deletes == parts[i - 1].deletes;

        buf_printf(out, "%s%s%s", i ? ", " : "", same_verb ? "" : verb, parts[i].name);
    }
    buf_printf(out, " %s %s", parts[count - 1].deletes ? "in" : "to", repo);
}

static const char *step_for(const struct action *action, const struct part *part)
{
    if (forces_unlock(action))
        return "that takes a push rule for refs/heads/**, since a lock holds for every branch: "
               "have its owner unlock it";
    return part->deletes ? "that takes a rule with \"delete\": true for the ref: leave it" : NULL;
}

const struct rule_type git_rules = {
    .parts_max = 100000, /* a mirror pushes all its refs at once */
    .name = "git",
    .keys = (const char *const[]){"git", "repo", "refs", "delete", "origin", "approval", NULL},
    .next_step = "use a repository and ref that it names",
    .step_for = step_for,
    .parse = parse,
    .read = read_action,
    .allows = allows,
    .denies = denies,
    .nearness = nearness,
    .describe_rule = describe_rule,
    .describe_parts = describe_parts,
};
