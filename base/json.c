#include "base/json.h"

#include "base/clock.h"
#include "base/text.h"

const char *json_get_string(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool json_has_string(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (text_equal(json_string_value(json_array_get(array, i)), text))
            return true;
    return false;
}

static bool is_plain_ascii(struct reader in)
{
    for (size_t i = 0; i < in.left; i++)
        if (in.at[i] == 0 || in.at[i] >= 0x80)
            return false;
    return true;
}

json_t *json_bytes(struct reader in)
{
    AUTO(buf) out = {0};

    if (is_plain_ascii(in))
        return json_stringn_nocheck(in.left ? (const char *)in.at : "", in.left);
    buf_add_lossless(&out, in);
    return json_stringn_nocheck(buf_text(&out), out.len);
}

json_t *json_text(const char *text)
{
    return text ? json_bytes(reader_of_text(text)) : NULL;
}

void buf_add_json_bytes(struct buf *buf, const json_t *string)
{
    buf_add_original(buf, json_string_value(string));
}

json_t *json_time(int64_t unix_ms)
{
    return unix_ms ? json_string(time_format(unix_ms).text) : json_null();
}

bool json_parse(struct reader in, json_t **out, struct err *err)
{
    json_error_t fault = {0};

    json_t *value = json_loadb((const char *)in.at, in.left, JSON_REJECT_DUPLICATES, &fault);
    if (!value) {
        bool repeated = json_error_code(&fault) == json_error_duplicate_key;
        explicit_bzero(fault.text, sizeof fault.text);
        return err_set(err, ERR_MALFORMED, "send one JSON object in UTF-8, with each key once",
                       "%s at byte %d", repeated ? "repeated JSON key" : "invalid JSON",
                       fault.position);
    }
    *out = value;
    return true;
}

json_t *json_join(json_t *object, json_t *fields)
{
    (void)json_object_update_new(object, fields);
    return object;
}

static int add_dumped(const char *bytes, size_t len, void *buf)
{
    buf_add(buf, bytes, len);
    return 0;
}

bool buf_add_json(struct buf *buf, const json_t *value)
{
    return json_dump_callback(value, add_dumped, buf, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
}
