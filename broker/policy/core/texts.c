#include "broker/policy/core/texts.h"

json_t *add_list(json_t *object, const char *key)
{
    json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

bool list_has(const json_t *list, const json_t *entry)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), entry))
            return true;
    return false;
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

void buf_add_replaced(struct buf *out, const char *text, const char *old, const char *new)
{
    struct reader in = reader_of_text(text), before;

    while (reader_until(&in, old, &before))
        buf_printf(out, "%.*s%s", (int)before.left, before.at, new);
    buf_add(out, in.at, in.left);
}

bool methods_write(const json_t *methods)
{
    return json_array_size(methods) > (size_t)json_has_string(methods, "GET") +
                                          json_has_string(methods, "HEAD") +
                                          json_has_string(methods, "OPTIONS");
}

bool text_only(const char *text, const char *set)
{
    return text && *text && text[strspn(text, set)] == '\0';
}

bool text_strays_into(const char *text, const uint32_t (*ranges)[2], size_t count)
{
    struct reader in = reader_of_text(text);
    uint32_t character;

    while (utf8_take(&in, &character))
        for (size_t i = 0; i < count; i++)
            if (character >= ranges[i][0] && character <= ranges[i][1])
                return true;
    return in.left > 0;
}

bool text_ends(const char *text, const char *suffix)
{
    struct reader in = reader_of_text(text);

    return reader_chop(&in, suffix);
}

size_t text_count(const char *text, char c)
{
    size_t count = 0;

    for (; *text; text++)
        count += *text == c;
    return count;
}

size_t common_prefix(const char *a, const char *b)
{
    size_t len = 0;

    while (a[len] && a[len] == b[len])
        len++;
    return len;
}
