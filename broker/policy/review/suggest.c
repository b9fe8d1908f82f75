/* The narrowest version of a template that allows what was used. Each allow rule is replaced by
 * narrower variants of itself or dropped, and all else stays, so nothing is gained. */
#include "broker/policy/review/narrow.h"
#include "broker/policy/review/past_request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A rule that was used in more ways than this keeps its own pattern. */
enum { VARIANTS_MAX = 16, ENTRIES_MAX = 64 };

/* What one allow rule was used for. */
struct usage {
    json_t *variants; /* by subject */
    json_t *merged;   /* one variant with the subject as written, under the key "" */
};

struct suggestion {
    struct history history;
    const json_t *document;
    const struct scope *sample;
    struct usage usages[RULES_MAX];
    json_t *followed; /* the set of origins, as patterns of `follow` name them */
    struct tally refusals, outdated;
    json_int_t uses;
};

bool suggestion_open(const struct template *template, struct suggestion **out, struct err *err)
{
    if (template->sample->terms.direct)
        return err_set(err, ERR_UNSUPPORTED, "run it with proxy delivery for a while first",
                       "%s has direct delivery, so the log does not hold all its uses",
                       template_name(template));
    AUTO(suggestion) *s = calloc(1, sizeof *s);
    if (!s || !(s->followed = json_object()))
        return err_no_memory(err);
    s->document = template->document;
    s->sample = template->sample;
    if (!history_open(&s->history, template, err))
        return false;
    *out = MOVE(s);
    return true;
}

void suggestion_drop(struct suggestion **slot)
{
    struct suggestion *s = MOVE(*slot);

    if (!s)
        return;
    history_drop(&s->history);
    for (size_t i = 0; i < RULES_MAX; i++) {
        json_decref(s->usages[i].variants);
        json_decref(s->usages[i].merged);
    }
    json_decref(s->followed);
    tally_drop(&s->refusals);
    tally_drop(&s->outdated);
    free(s);
}

static json_t *written_rule(const struct suggestion *s, size_t index)
{
    return json_array_get(json_object_get(s->document, "allow"), index);
}

static size_t variants_max(const struct suggestion *s)
{
    return MIN(VARIANTS_MAX, RULES_MAX / s->sample->allow_count);
}

/* A list that is the written one itself already holds every entry. */
static bool merge_lists(json_t *into, const json_t *from, const char *key, json_t *written,
                        struct err *err)
{
    json_t *list = json_object_get(into, key), *added = json_object_get(from, key);

    if (list == written)
        return true;
    if (added == written || json_array_size(list) > ENTRIES_MAX)
        return put(into, key, json_incref(written), err);
    return json_array_size(added) == 0 || json_has_string(list, string_at(added, 0)) ||
           append(list, json_incref(json_array_get(added, 0)), err);
}

static bool merge(const struct suggestion *s, const struct rule *rule, json_t **set,
                  const char *name, json_t *variant, struct err *err)
{
    static const char *const switches[] = {"delete", "websocket"};
    const char *key = narrow_list_key(rule);

    if (!*set && !(*set = json_object()))
        return err_no_memory(err);
    json_t *known = json_object_get(*set, name);
    if (!known)
        return put(*set, name, json_incref(variant), err);
    for (size_t i = 0; i < COUNT(switches); i++)
        if (json_get_bool(variant, switches[i]) && !put(known, switches[i], json_true(), err))
            return false;
    return !key || merge_lists(known, variant, key,
                               json_object_get(written_rule(s, rule->index), key), err);
}

static bool note_part(struct suggestion *s, const struct scope *scope, const struct action *action,
                      const struct part *part, struct err *err)
{
    const struct binding binding = {
        json_object_get(s->document, "params"),
        scope->terms.params,
        json_get_string(s->history.bound_task, "as"),
        .plaintext = json_get_bool(s->document, "plaintext"),
    };
    const struct rule *rule = scope_first_allowing(scope, action, part);
    struct usage *usage = &s->usages[rule->index];
    const char *key = narrow_subject_key(rule);
    json_auto_t *broad = NULL, *exact = NULL;

    if (!narrow_rule(&binding, s->document, rule, action, part, true, &broad, err) ||
        !merge(s, rule, &usage->merged, "", broad, err))
        return false;
    if (json_object_size(usage->variants) > variants_max(s))
        return true;
    if (!narrow_rule(&binding, s->document, rule, action, part, false, &exact, err))
        return false;
    const char *subject = key ? json_get_string(exact, key) : NULL;
    return merge(s, rule, &usage->variants, subject ? subject : "", exact, err);
}

static bool note_followed(const struct suggestion *s, const struct scope *scope, const char *origin,
                          struct err *err)
{
    for (size_t i = 0; i < json_array_size(scope->follow); i++)
        if (origin_matches(string_at(scope->follow, i), origin) &&
            !put(s->followed, string_at(scope->follow, i), json_true(), err))
            return false;
    return true;
}

bool suggestion_add(struct suggestion *s, const json_t *record, struct err *err)
{
    AUTO(past_request) request = {0};

    if (!history_read(&s->history, record, &request, err))
        return false;
    if (!request.action || !request.own)
        return true;
    if (!request.allowed)
        return tally_add(&s->refusals, request.action, record, NULL, err);
    struct decision verdict = history_decide(&s->history, &request);
    if (!verdict.allowed)
        return tally_add(&s->outdated, request.action, record, NULL, err);

    const struct scope *scope = s->history.scopes[verdict.scope];
    s->uses++;
    if (request.followed)
        return note_followed(s, scope, request.action->origin, err);
    for (size_t i = 0; i < request.action->part_count; i++)
        if (!note_part(s, scope, request.action, &request.action->parts[i], err))
            return false;
    return true;
}

static json_t *variants_of(const struct suggestion *s, size_t index)
{
    const struct usage *usage = &s->usages[index];

    return json_object_size(usage->variants) > variants_max(s) ? usage->merged : usage->variants;
}

/* Each is a pattern or a list of them. An empty list stands for the rule's written one. */
static bool lists_may_overlap(const json_t *a, const json_t *b, const json_t *specs)
{
    size_t a_count = MAX(json_array_size(a), 1), b_count = MAX(json_array_size(b), 1);

    for (size_t i = 0; i < a_count * b_count; i++) {
        const char *x = json_is_string(a) ? json_string_value(a) : string_at(a, i / b_count);
        const char *y = json_is_string(b) ? json_string_value(b) : string_at(b, i % b_count);

        if (!x || !y || patterns_may_overlap(x, y, specs))
            return true;
    }
    return false;
}

/* Whether `rule` restricts what a variant of `other` allows: by a stricter approval, or by keeping
 * a path from an http rule. */
static bool restricts(const struct suggestion *s, const struct rule *rule, const struct rule *other,
                      const json_t *variant)
{
    const json_t *written = written_rule(s, rule->index);
    const json_t *specs = json_object_get(s->document, "params");
    bool stricter = rule->type == other->type && rule->approval > other->approval;
    const char *key = rule->type == &git_rules ? "refs" : "path";

    if (!stricter && !(rule->type->claims && other->type == &http_rules))
        return false;
    if (stricter && json_is_string(rule->ops) && !json_equal(rule->ops, other->ops))
        return false;
    if (json_get_bool(written, "python_names") || json_get_bool(variant, "python_names"))
        return true;
    const json_t *patterns = json_object_get(variant, key);
    if (json_is_array(patterns) && json_array_size(patterns) == 0)
        patterns = json_object_get(written_rule(s, other->index), key);
    return lists_may_overlap(json_object_get(written, key), patterns, specs);
}

static bool restricts_any(const struct suggestion *s, const struct rule *rule, const bool *kept)
{
    for (size_t i = 0; i < s->sample->allow_count; i++) {
        const struct rule *other = &s->sample->rules[i];
        const char *name;
        json_t *variant;

        if (kept[i] && restricts(s, rule, other, written_rule(s, i)))
            return true;
        json_object_foreach (variants_of(s, i), name, variant)
            if (restricts(s, rule, other, variant))
                return true;
    }
    return false;
}

/* Marks the rules that must stay as written. Keeping one can make another necessary. */
static void mark_kept(const struct suggestion *s, bool *kept)
{
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < s->sample->allow_count; i++)
            if (!kept[i] && restricts_any(s, &s->sample->rules[i], kept))
                grew = kept[i] = true;
    }
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
    return json_object_get(a, key) == json_object_get(b, key) ||
           json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Whether a variant that names refs already lets this one's discovery through. */
static bool discovery_is_covered(const struct suggestion *s, const json_t *bare)
{
    for (size_t i = 0; i < s->sample->allow_count; i++) {
        const char *name;
        json_t *other;

        json_object_foreach (variants_of(s, i), name, other) {
            const json_t *refs = json_object_get(other, "refs");

            if ((json_is_string(refs) || json_array_size(refs)) &&
                same_member(bare, other, "repo") && same_member(bare, other, "origin"))
                return true;
        }
    }
    return false;
}

static bool add_variants(const struct suggestion *s, size_t index, json_t *allow, struct err *err)
{
    const char *name;
    json_t *variant;

    json_object_foreach (variants_of(s, index), name, variant) {
        const json_t *refs = json_object_get(variant, "refs");
        bool bare = json_is_array(refs) && json_array_size(refs) == 0;

        if (bare && discovery_is_covered(s, variant))
            continue;
        json_auto_t *rule = object_copy(variant);
        if (bare &&
            !put(rule, "refs", json_incref(json_object_get(written_rule(s, index), "refs")), err))
            return false;
        if (!append(allow, MOVE(rule), err))
            return false;
    }
    return true;
}

static bool add_unused(const struct suggestion *s, size_t index, bool kept, json_t *unused,
                       struct err *err)
{
    json_auto_t *row = json_object();

    return put(row, "rule", json_sprintf("allow[%zu]", index), err) &&
           put(row, "written", json_incref(written_rule(s, index)), err) &&
           put(row, "kept", json_boolean(kept), err) && append(unused, MOVE(row), err);
}

static bool write_rules(const struct suggestion *s, json_t *document, json_t *unused,
                        struct err *err)
{
    json_auto_t *allow = json_array();
    bool kept[RULES_MAX] = {0};

    mark_kept(s, kept);
    for (size_t i = 0; i < s->sample->allow_count; i++) {
        size_t before = json_array_size(allow);

        if (!(kept[i] ? append(allow, json_incref(written_rule(s, i)), err)
                      : add_variants(s, i, allow, err)))
            return false;
        if ((!variants_of(s, i) || json_array_size(allow) == before) &&
            !add_unused(s, i, kept[i], unused, err))
            return false;
    }
    return put(document, "allow", MOVE(allow), err);
}

/* Entries with a parameter stay, since what was followed depends on its value. */
static bool write_follow(const struct suggestion *s, json_t *document, struct err *err)
{
    const json_t *written = json_object_get(s->document, "follow");
    json_auto_t *follow = json_array();
    const char *origin;
    json_t *unused;

    if (json_object_size(s->followed) == 0) {
        json_object_del(document, "follow");
        return true;
    }
    for (size_t i = 0; i < json_array_size(written); i++)
        if (strchr(string_at(written, i), '$'))
            return true;
    json_object_foreach (s->followed, origin, unused)
        if (!append(follow, json_string(origin), err))
            return false;
    return json_is_string(written) || put(document, "follow", MOVE(follow), err);
}

bool suggestion_result(const struct suggestion *s, json_t **out, struct err *err)
{
    json_auto_t *document = object_copy(s->document), *unused = json_array();
    json_auto_t *result = json_object();

    if (!document)
        return err_no_memory(err);
    json_object_del(document, "examples");
    if (!write_rules(s, document, unused, err) || !write_follow(s, document, err))
        return false;
    if (json_array_size(json_object_get(document, "allow")) == 0)
        return err_set(err, ERR_NOT_FOUND, "run a task with it first, or look further back",
                       "the log holds no use that %s allows", s->sample->terms.template);
    if (!put(result, "template", MOVE(document), err) ||
        !put(result, "uses", json_integer(s->uses), err) ||
        !put(result, "unused", MOVE(unused), err) ||
        !put(result, "refusals", tally_rows(&s->refusals), err) ||
        !put(result, "outdated", tally_rows(&s->outdated), err) ||
        !put(result, "unlisted", json_integer(s->refusals.unlisted + s->outdated.unlisted), err))
        return false;
    *out = MOVE(result);
    return true;
}
