#include "broker/policy/core/reply_terms.h"

#include "base/document.h"
#include "broker/policy/core/policy_limits.h"
#include "broker/policy/core/rule.h"

static bool check_name(const struct binding *binding, const char *key, struct buf *name)
{
    return (text_only(buf_text(name), LOWER UPPER DIGITS "_-.") && name->len <= PARAM_VALUE_MAX) ||
           field_fail(binding, key, "use letters, digits, '_', '-' and '.'",
                      "\"%.200s\" is not a member's name", buf_text(name));
}

static bool read_ids(const struct binding *at, json_t *normal)
{
    AUTO(buf) owner = {0};

    if (!field_value(at, "ids") && !field_value(at, "ids_of"))
        return true;
    if (!field_text(at, "ids_of", SLOT_LITERAL, &owner))
        return false;
    if (!owner.len || !field_value(at, "ids"))
        return field_fail(at, "ids_of", "name an owner here, and list the fields under \"ids\"",
                          "is empty, or has no ids");
    json_object_set_new(normal, "ids_of", json_text(owner.data));
    return field_list(at, field_value(at, "ids"), "ids", SLOT_NONE, check_name,
                      add_list(normal, "ids"));
}

bool reply_terms_read(const struct binding *top, json_t *bound)
{
    static const char *const keys[] = {"origin", "hide", "own_links", "ids", "ids_of", NULL};
    const struct binding at = binding_at(top, field_value(top, "replies"), "replies");
    const char *text = NULL;
    AUTO(buf) origin = {0};

    if (!at.object)
        return true;
    if (!document_check_keys(at.object, at.place, keys, at.err) ||
        !field_string(&at, "origin", &text) ||
        !rule_read_origin(&at, "origin", text, NULL, &origin) || !field_is_bool(&at, "own_links"))
        return false;
    json_t *normal = json_pack("{s:s, s:b}", "origin", origin.data, "own_links",
                               json_get_bool(at.object, "own_links"));
    json_object_set_new(bound, "replies", normal);
    return read_ids(&at, normal) && field_list(&at, field_value(&at, "hide"), "hide", SLOT_NONE,
                                               check_name, add_list(normal, "hide"));
}

const json_t *reply_terms_for(const json_t *bound, const char *origin)
{
    const json_t *terms = json_object_get(bound, "replies");

    return terms && origin_matches(json_get_string(terms, "origin"), origin) ? terms : NULL;
}
