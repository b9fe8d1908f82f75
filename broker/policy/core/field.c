#include "broker/policy/core/field.h"

#include "broker/policy/core/params.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool field_blame(const struct binding *binding, const char *key, struct err *err)
{
    return err_prefix(err, "%s%s%s", binding->place, *binding->place && *key ? "." : "", key);
}

bool field_fail(const struct binding *binding, const char *key, struct err *err, const char *hint,
                const char *fmt, ...)
{
    char what[sizeof err->message];
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(what, sizeof what, fmt, args);
    va_end(args);
    err_set(err, ERR_MALFORMED, hint, "%s", what);
    return field_blame(binding, key, err);
}

bool field_string(const struct binding *binding, const json_t *object, const char *key,
                  const char **out, struct err *err)
{
    const json_t *value = json_object_get(object, key);

    if (!value)
        return field_fail(binding, key, err, "add the key", "is missing");
    if (!json_is_string(value))
        return field_fail(binding, key, err, "write one value in double quotes",
                          "must be a string");
    *out = json_string_value(value);
    return true;
}

bool field_bool(const struct binding *binding, const json_t *object, const char *key, bool *out,
                struct err *err)
{
    const json_t *value = json_object_get(object, key);

    if (value && !json_is_boolean(value))
        return field_fail(binding, key, err, "write it without quotes", "must be true or false");
    *out = json_is_true(value);
    return true;
}

bool field_choice(const struct binding *binding, const char *key, const char *word,
                  const char *const *choices, struct err *err)
{
    AUTO(buf) hint = {0};

    if (text_index(word, choices) >= 0)
        return true;
    const char *nearest = text_nearest(word, choices);
    if (nearest)
        buf_printf(&hint, "did you mean \"%s\"? ", nearest);
    for (size_t i = 0; choices[i]; i++)
        buf_printf(&hint, "%s%s", i ? ", " : "use one of ", choices[i]);
    return field_fail(binding, key, err, buf_text(&hint), "unknown value \"%.64s\"", word);
}

bool field_text(const struct binding *binding, const json_t *object, const char *key,
                enum slot slot, struct buf *out, struct err *err)
{
    const char *text = "";

    return field_string(binding, object, key, &text, err) &&
           params_expand(binding, key, text, slot, out, err);
}

bool field_pattern(const struct binding *binding, const char *key, const char *text,
                   struct buf *out, struct err *err)
{
    return params_expand(binding, key, text, SLOT_PATTERN, out, err);
}

static bool add_entry(const struct binding *binding, const char *key, const json_t *entry,
                      entry_reader *read, json_t *list, struct err *err)
{
    AUTO(buf) text = {0};

    if (!json_is_string(entry))
        return field_fail(binding, key, err, "write a string, or a list of strings",
                          "must be a string");
    if (!read(binding, key, json_string_value(entry), &text, err))
        return false;
    if (!json_has_string(list, buf_text(&text)))
        json_array_append_new(list, json_text(buf_text(&text)));
    return true;
}

bool field_list(const struct binding *binding, const json_t *value, const char *key,
                entry_reader *read, json_t **out, struct err *err)
{
    json_auto_t *list = json_array();
    char entry_key[96];

    if (json_array_size(value) > LIST_MAX)
        return field_fail(binding, key, err, "use a pattern, or split the list",
                          "has more than %d entries", LIST_MAX);
    if (value && !json_is_array(value) && !add_entry(binding, key, value, read, list, err))
        return false;
    for (size_t i = 0; i < json_array_size(value); i++) {
        (void)snprintf(entry_key, sizeof entry_key, "%.64s[%zu]", key, i);
        if (!add_entry(binding, entry_key, json_array_get(value, i), read, list, err))
            return false;
    }
    *out = MOVE(list);
    return true;
}

bool field_put_list(const struct binding *binding, const json_t *object, const char *key,
                    entry_reader *read, json_t *normal, struct err *err)
{
    const json_t *value = json_object_get(object, key);
    json_auto_t *list = NULL;

    if (!field_list(binding, value, key, read, &list, err))
        return false;
    if (json_array_size(list) == 0)
        return field_fail(binding, key, err, "list at least one entry",
                          value ? "is empty" : "is missing");
    json_object_set(normal, key, list);
    return true;
}

const char *string_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index));
}

void buf_add_joined(struct buf *out, const json_t *strings, const char *separator)
{
    for (size_t i = 0; i < json_array_size(strings); i++)
        buf_printf(out, "%s%s", i ? separator : "", string_at(strings, i));
}

int text_index(const char *word, const char *const *list)
{
    for (int i = 0; list[i]; i++)
        if (text_equal(word, list[i]))
            return i;
    return -1;
}

bool text_only(const char *text, const char *set)
{
    return text && *text && text[strspn(text, set)] == '\0';
}

bool text_ends(const char *text, const char *suffix)
{
    struct reader in = reader_of_text(text);

    return reader_chop(&in, suffix);
}

size_t common_prefix(const char *a, const char *b)
{
    size_t len = 0;

    while (a[len] && a[len] == b[len])
        len++;
    return len;
}
