#include "broker/keeper/model/request_body.h"

#include "base/clock.h"

bool request_text(const json_t *body, const char *key, size_t max, const char **out,
                  struct err *err)
{
    const json_t *value = json_object_get(body, key);

    if (!value || json_is_null(value))
        return true;
    if (!json_is_string(value))
        return err_set(err, ERR_MALFORMED, "put the value in quotes", "'%s' must be a string", key);
    if (json_string_length(value) > max)
        return err_set(err, ERR_TOO_LARGE, "shorten it", "'%s' is longer than %zu bytes", key, max);
    *out = json_string_value(value);
    return true;
}

bool request_duration(const json_t *body, const char *key, int64_t *ms, struct err *err)
{
    const char *text = NULL;

    if (!request_text(body, key, REASON_MAX, &text, err))
        return err->code == ERR_MALFORMED && err_hint(err, "write it like \"90s\" or \"5m\"");
    return !text || duration_parse(text, ms, err) || err_prefix(err, "%s", key);
}

bool request_texts(const json_t *body, const char *key, size_t max_count, struct err *err)
{
    const json_t *list = json_object_get(body, key);
    bool ok = !list || json_is_array(list);

    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = json_is_string(json_array_get(list, i));
    if (!ok)
        return err_set(err, ERR_MALFORMED, "write it like [\"one\", \"two\"]",
                       "'%s' must be a list of strings", key);
    if (json_array_size(list) > max_count)
        return err_set(err, ERR_TOO_LARGE, "name fewer", "'%s' has more than %zu entries", key,
                       max_count);
    return true;
}

bool request_is_port(const json_t *value)
{
    return json_integer_value(value) > 0 && json_integer_value(value) <= UINT16_MAX;
}

bool request_ports(const json_t *body, const char *key, struct err *err)
{
    const json_t *list = json_object_get(body, key);
    bool ok = !list || (json_is_array(list) && json_array_size(list) <= REQUEST_PORTS_MAX);

    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = request_is_port(json_array_get(list, i));
    return ok || err_set(err, ERR_MALFORMED, "write it like [3000, 5432]",
                         "'%s' must be a list of up to %d ports", key, REQUEST_PORTS_MAX);
}
