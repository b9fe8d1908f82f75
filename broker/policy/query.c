#include "broker/policy/query.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* A record names only the first keys of a query, and the start of each. */
enum { RECORDED_KEYS_MAX = 64, RECORDED_KEY_LEN_MAX = 128 };

struct pairs {
    struct reader rest;
    struct buf key, value;
    bool unclear; /* servers would not agree on what the pairs so far are */
};

static void pairs_drop(struct pairs *pairs)
{
    buf_drop(&pairs->key);
    buf_drop(&pairs->value);
}

static bool decode(struct reader in, struct buf *out)
{
    struct reader piece;
    bool ok = true;

    buf_truncate(out, 0);
    while (reader_until(&in, "+", &piece)) {
        ok &= buf_add_unpercent(out, piece);
        buf_add_char(out, ' ');
    }
    return buf_add_unpercent(out, in) && ok && strlen(buf_text(out)) == out->len;
}

static bool pairs_next(struct pairs *pairs)
{
    struct reader pair, key;

    reader_span(&pairs->rest, "&");
    if (!reader_field(&pairs->rest, '&', &pair))
        return false;
    pairs->unclear |= memchr(pair.at, ';', pair.left) || memchr(pair.at, '#', pair.left);
    if (!reader_until(&pair, "=", &key)) {
        key = pair;
        pair = reader_of_text("");
    }
    pairs->unclear |= !decode(key, &pairs->key);
    pairs->unclear |= !decode(pair, &pairs->value);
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

/* Whether the key is there, with a value that matches unless `patterns` is NULL. */
static bool has_pair(const char *query, const char *name, const json_t *patterns, bool in_doubt)
{
    AUTO(pairs) pairs = {.rest = reader_of_text(query)};

    while (pairs_next(&pairs)) {
        const char *key = buf_text(&pairs.key);

        if (pairs.unclear)
            return in_doubt;
        if (!patterns
                ? strcmp(key, name) == 0
                : strcasecmp(key, name) == 0 &&
                      patterns_match(patterns, buf_text(&pairs.value), MATCH_FLAT | MATCH_ANY_CASE))
            return true;
    }
    return false;
}

bool query_allows(const json_t *wanted, const struct action *action)
{
    AUTO(pairs) pairs = {.rest = reader_of_text(action->query)};
    const char *name;
    json_t *patterns;

    for (size_t i = 0; i < json_array_size(action->query_keys); i++)
        if (!json_object_get(wanted, string_at(action->query_keys, i)))
            return false;
    while (pairs_next(&pairs))
        if (pairs.unclear || !patterns_match(json_object_get(wanted, buf_text(&pairs.key)),
                                             buf_text(&pairs.value), MATCH_FLAT))
            return false;
    json_object_foreach ((json_t *)wanted, name, patterns)
        if (!patterns_match(patterns, "", MATCH_FLAT) &&
            !has_pair(action->query, name, NULL, false) &&
            !json_has_string(action->query_keys, name))
            return false;
    return true;
}

bool query_might_match(const json_t *wanted, bool all_required, const struct action *action)
{
    const char *name;
    json_t *patterns;

    json_object_foreach ((json_t *)wanted, name, patterns)
        if ((all_required || !patterns_match(patterns, "", MATCH_FLAT)) &&
            !has_pair(action->query, name, patterns, true) &&
            !(json_has_string(action->query_keys, name) && json_has_string(patterns, "*")))
            return false;
    return true;
}

bool query_overrides_method(const char *query)
{
    AUTO(pairs) pairs = {.rest = reader_of_text(query)};

    while (pairs_next(&pairs))
        if (pairs.key.failed || strcasecmp(buf_text(&pairs.key), "_method") == 0 ||
            strcasecmp(buf_text(&pairs.key), "x-http-method-override") == 0 ||
            strcasestr(buf_text(&pairs.value), ";_method="))
            return true;
    return false;
}

json_t *query_keys(const char *query)
{
    AUTO(pairs) pairs = {.rest = reader_of_text(query)};
    json_auto_t *keys = json_array();

    while (keys && json_array_size(keys) < RECORDED_KEYS_MAX && pairs_next(&pairs)) {
        buf_truncate(&pairs.key, RECORDED_KEY_LEN_MAX);
        json_auto_t *key = json_bytes(reader_of(pairs.key.data, pairs.key.len));

        if (!key || pairs.key.failed ||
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
