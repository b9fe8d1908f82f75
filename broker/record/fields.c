#include "broker/record/fields.h"

static struct field_number number_of(const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);

    return (struct field_number){json_is_integer(value), json_integer_value(value)};
}

struct fields fields_of(json_t *record)
{
    json_t *action = json_object_get(record, "action");

    return (struct fields){
        .json = record,
        .time = json_get_string(record, "time"),
        .expires_at = json_get_string(record, "expires_at"),
        .task = json_get_string(record, "task"),
        .parent = json_get_string(record, "parent"),
        .lease = json_get_string(record, "lease"),
        .grant = json_get_string(record, "grant"),
        .template = json_get_string(record, "template"),
        .secret = json_get_string(record, "secret"),
        .approval = json_get_string(record, "approval"),
        .credential = json_get_string(record, "credential"),
        .user = json_get_string(record, "user"),
        .approver = json_get_string(record, "approver"),
        .origin = json_get_string(record, "origin"),
        .rule = json_get_string(record, "rule"),
        .code = json_get_string(record, "code"),
        .reason = json_get_string(record, "reason"),
        .error = json_get_string(record, "error"),
        .delivery = json_get_string(record, "delivery"),
        .uid = number_of(record, "uid"),
        .status = number_of(record, "status"),
        .use = json_get_integer(record, "use"),
        .count = json_get_integer(record, "count"),
        .is_outsider = json_object_get(record, "peer_uid") != NULL,
        .usable_until = json_object_get(record, "usable_until"),
        .params = json_object_get(record, "params"),
        .bound = json_object_get(record, "bound"),
        .grants = json_object_get(record, "grants"),
        .action = action ?: json_object_get(record, "request"),
        .refs = json_object_get(action, "refs"),
        .verdicts = json_object_get(record, "refs"),
    };
}

struct fields fields_of_grant(const struct fields *creation, size_t index)
{
    struct fields grant = fields_of(json_array_get(creation->grants, index));

    grant.grant = json_get_string(grant.json, "id");
    return grant;
}

void buf_add_scope(struct buf *out, const struct fields *fields)
{
    const char *name, *separator = ":";
    json_t *value;

    buf_add_text(out, fields->template ?: "");
    json_object_foreach (fields->params, name, value) {
        buf_printf(out, "%s%s=%s", separator, name, json_string_value(value) ?: "");
        separator = ",";
    }
}
