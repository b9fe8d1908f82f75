#include "broker/policy/core/query_string.h"

#include <stdio.h>
#include <string.h>

/* A record names only the first keys of a query, and the start of each. */
enum { RECORDED_KEYS_MAX = 64, RECORDED_KEY_LEN_MAX = 128 };

struct pair {
    const char *key, *value;
};

/* Appends the decoded text and a NUL. */
static bool add_decoded(struct reader in, struct buf *out)
{
    bool clear = query_add_decoded(out, in);

    buf_add_char(out, '\0');
    return clear;
}

bool query_read(struct action *action, struct err *err)
{
    struct reader in = reader_of_text(action->query), value, key;

    action->query_unclear = action->query && strpbrk(action->query, ";#");
    while (reader_field(&in, '&', &value)) {
        if (value.left == 0)
            continue;
        if (!reader_until(&value, "=", &key)) {
            key = value;
            value = reader_of_text("");
        }
        action->query_unclear |= !add_decoded(key, &action->pairs);
        action->query_unclear |= !add_decoded(value, &action->pairs);
    }
    return buf_check(&action->pairs, err);
}

static struct reader pairs_of(const struct action *action)
{
    return reader_of(action->pairs.data, action->pairs.len);
}

static bool take_pair(struct reader *pairs, struct pair *out)
{
    struct reader key, value;

    if (!reader_field(pairs, '\0', &key) || !reader_field(pairs, '\0', &value))
        return false;
    *out = (struct pair){(const char *)key.at, (const char *)value.at};
    return true;
}

static bool read_value(const struct binding *binding, const char *key, const char *text,
                       struct buf *out, struct err *err)
{
    return params_expand(binding, key, text, SLOT_PATTERN, out, err);
}

bool query_parse_rule(const struct binding *binding, const json_t *written, json_t *normal,
                      struct err *err)
{
    static const char hint[] = "write it like {\"state\": [\"open\", \"closed\"], \"page\": \"*\"}";
    json_t *query = json_object_get(written, "query"), *value;
    const char *name;

    if (!query)
        return true;
    if (!json_is_object(query) || json_object_size(query) > LIST_MAX)
        return field_fail(binding, "query", err, hint, "must be an object of at most %d keys",
                          LIST_MAX);
    if (!put(normal, "query", json_object(), err))
        return false;
    json_object_foreach (query, name, value) {
        json_auto_t *patterns = NULL;
        char key[80];

        (void)snprintf(key, sizeof key, "query.%.64s", name);
        if (!*name || strstr(name, "${") || strchr(name, '*'))
            return field_fail(binding, key, err, hint, "a key must be a plain name");
        if (!field_list(binding, value, key, read_value, &patterns, err))
            return false;
        if (json_array_size(patterns) == 0)
            return field_fail(binding, key, err, hint, "is empty");
        if (!put(json_object_get(normal, "query"), name, MOVE(patterns), err))
            return false;
    }
    return true;
}

static bool has_key(const struct action *action, const char *name)
{
    struct pair pair;

    for (struct reader in = pairs_of(action); take_pair(&in, &pair);)
        if (text_equal(pair.key, name))
            return true;
    return json_has_string(action->query_keys, name);
}

bool query_allows(const json_t *wanted, const struct action *action)
{
    struct pair pair;
    const char *name;
    json_t *patterns;

    for (size_t i = 0; i < json_array_size(action->query_keys); i++)
        if (!json_object_get(wanted, string_at(action->query_keys, i)))
            return false;
    for (struct reader in = pairs_of(action); take_pair(&in, &pair);)
        if (!patterns_match(json_object_get(wanted, pair.key), pair.value, MATCH_FLAT))
            return false;
    json_object_foreach ((json_t *)wanted, name, patterns)
        if (!patterns_match(patterns, "", MATCH_FLAT) && !has_key(action, name))
            return false;
    return !action->query_unclear;
}

static bool might_have_pair(const struct action *action, const char *name, const json_t *patterns)
{
    struct pair pair;

    for (struct reader in = pairs_of(action); take_pair(&in, &pair);)
        if (query_key_reads_as(pair.key, name) &&
            patterns_match(patterns, pair.value, MATCH_FLAT | MATCH_ANY_CASE))
            return true;
    return action->query_unclear ||
           (json_has_string(action->query_keys, name) && json_has_string(patterns, "*"));
}

bool query_might_match(const json_t *wanted, bool all_required, const struct action *action)
{
    const char *name;
    json_t *patterns;

    json_object_foreach ((json_t *)wanted, name, patterns)
        if ((all_required || !patterns_match(patterns, "", MATCH_FLAT)) &&
            !might_have_pair(action, name, patterns))
            return false;
    return true;
}

json_t *query_keys(const struct action *action)
{
    struct reader in = pairs_of(action);
    json_auto_t *keys = json_array();
    struct pair pair;

    while (keys && json_array_size(keys) < RECORDED_KEYS_MAX && take_pair(&in, &pair)) {
        json_auto_t *key = json_bytes(reader_of(pair.key, strnlen(pair.key, RECORDED_KEY_LEN_MAX)));

        if (!key ||
            (!json_has_string(keys, json_string_value(key)) && json_array_append(keys, key) != 0))
            return NULL;
    }
    return MOVE(keys);
}

void query_describe(const json_t *wanted, struct buf *out)
{
    const char *name, *separator = " with the query ";
    json_t *patterns;

    if (wanted && json_object_size(wanted) == 0)
        buf_add_text(out, " with no query");
    json_object_foreach ((json_t *)wanted, name, patterns) {
        buf_printf(out, "%s%s=", separator, name);
        buf_add_joined(out, patterns, "|");
        separator = "&";
    }
}
