#include "broker/record/fields.h"

/* With a literal, this compiles to a few comparisons of words. */
#define KEY_IS(name) (len == sizeof(name) - 1 && memcmp(key, name, sizeof(name) - 1) == 0)
#define TAKE(name, value) (out->name = KEY_IS(#name) ? (value) : out->name)

static void take_member(struct fields *out, const char *key, size_t len, json_t *value)
{
    const struct field_number number = {json_is_integer(value), json_integer_value(value)};
    const char *text = json_string_value(value);

    TAKE(time, text);
    TAKE(expires_at, text);
    TAKE(task, text);
    TAKE(parent, text);
    TAKE(lease, text);
    TAKE(grant, text);
    TAKE(template, text);
    TAKE(secret, text);
    TAKE(approval, text);
    TAKE(credential, text);
    TAKE(user, text);
    TAKE(approver, text);
    TAKE(origin, text);
    TAKE(rule, text);
    TAKE(code, text);
    TAKE(reason, text);
    TAKE(error, text);
    TAKE(delivery, text);
    TAKE(uid, number);
    TAKE(status, number);
    TAKE(use, number.value);
    TAKE(count, number.value);
    TAKE(usable_until, value);
    TAKE(params, value);
    TAKE(bound, value);
    TAKE(grants, value);
    out->is_outsider |= KEY_IS("peer_uid");
    out->has_unrecorded_uses |= KEY_IS("uses_recorded") && json_is_false(value);
    if (KEY_IS("refs"))
        out->verdicts = value;
    if (KEY_IS("action"))
        out->refs = json_object_get(value, "refs");
    if (KEY_IS("action") || (KEY_IS("request") && !out->action))
        out->action = value;
}

/* One walk over the members costs much less than looking up each field. */
struct fields fields_of(json_t *record)
{
    struct fields fields = {.json = record};

    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        take_member(&fields, json_object_iter_key(at), json_object_iter_key_len(at),
                    json_object_iter_value(at));
    return fields;
}

struct fields fields_of_grant(const struct fields *creation, size_t index)
{
    struct fields grant = fields_of(json_array_get(creation->grants, index));

    grant.grant = json_get_string(grant.json, "id");
    return grant;
}

void buf_add_scope(struct buf *out, const struct fields *fields)
{
    const char *separator = ":";

    buf_add_text(out, fields->template ?: "");
    JSON_EACH_MEMBER (name, value, fields->params) {
        buf_printf(out, "%s%s=%s", separator, name, json_string_value(value) ?: "");
        separator = ",";
    }
}
