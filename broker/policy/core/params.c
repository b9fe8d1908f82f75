#include "broker/policy/core/params.h"

#include "base/document.h"
#include "broker/policy/core/grant_text.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/url_path.h"

#include <stdio.h>
#include <string.h>

enum { PARAM_NAME_MAX = 20 };

#define NAME_BYTES LOWER UPPER DIGITS "_-"
#define VALUE_BYTES LOWER UPPER DIGITS "-._/@+=~! "

bool is_param_name(const char *name)
{
    return text_only(name, NAME_BYTES) && strlen(name) <= PARAM_NAME_MAX;
}

static size_t count_dots(const char *text)
{
    size_t count = 0;

    for (; *text; text++)
        count += *text == '.';
    return count;
}

/* Controls, marks that hide in a line or reorder it, and spaces that only look like one. A rule
 * with one of them would not match what its author sees. */
static bool has_hidden_character(const char *text)
{
    static const uint32_t ranges[][2] = {
        {0, 0x1F},        {0x7F, 0xA0},     {0xAD, 0xAD},
        {0x61C, 0x61C},   {0x2000, 0x200F}, {0x2028, 0x202F},
        {0x205F, 0x206F}, {0xFEFF, 0xFEFF}, {RAW_BYTE_BASE, RAW_BYTE_BASE + 0xFF},
    };
    struct reader in = reader_of_text(text);
    uint32_t character;

    while (utf8_take(&in, &character))
        for (size_t i = 0; i < COUNT(ranges); i++)
            if (character >= ranges[i][0] && character <= ranges[i][1])
                return true;
    return in.left > 0;
}

/* Only ASCII is held against the list, so that letters of any script pass. */
static bool has_plain_characters(const char *value)
{
    for (const char *at = value; *at; at++)
        if ((unsigned char)*at < 0x80 && !strchr(VALUE_BYTES, *at))
            return false;
    return !has_hidden_character(value);
}

static const char *value_flaw(const char *value)
{
    struct reader in = reader_of_text(value), segment;

    if (in.left == 0)
        return "is empty";
    if (in.left > PARAM_VALUE_MAX)
        return "is too long";
    if (strchr(value, '*'))
        return "has a wildcard, but a value is a literal";
    if (!has_plain_characters(value))
        return "has a character other than letters, digits, spaces and - . _ / @ + = ~ !";
    if (reader_trim(in).left != in.left)
        return "starts or ends with a space";
    while (reader_field(&in, '/', &segment)) {
        if (segment.left == 0)
            return "starts with a slash, or has two in a row";
        if (reader_is(segment, ".") || reader_is(segment, ".."))
            return "has a dot segment";
    }
    return NULL;
}

/* `match` and `default` may name the task, but no other parameter. */
static bool expand_spec(const char *name, const json_t *spec, const char *key, const char *task,
                        struct buf *out, struct err *err)
{
    struct binding binding = {.task = task};

    (void)snprintf(binding.place, sizeof binding.place, "params.%s", name);
    return field_text(&binding, spec, key, SLOT_PATTERN, out, err);
}

static bool add_left_out(const struct binding *binding, const char *key, const char *name,
                         enum slot slot, struct buf *out, struct err *err)
{
    /* Anywhere else, giving a value would allow more than leaving it out. */
    if (binding->deny || (slot != SLOT_PATTERN && slot != SLOT_PATH))
        return field_fail(binding, key, err, "give the parameter a \"default\" instead",
                          "the optional ${%s} may stand only in a pattern of an allow rule", name);
    return expand_spec(name, json_object_get(binding->specs, name), "match", binding->task, out,
                       err);
}

static bool add_value(const struct binding *binding, const char *key, const char *name,
                      enum slot slot, struct buf *out, struct err *err)
{
    const json_t *spec = json_object_get(binding->specs, name);
    const char *value = json_get_string(binding->values, name);

    if (text_equal(name, "task")) {
        buf_add_text(out, binding->task);
        return true;
    }
    if (!spec)
        return field_fail(binding, key, err,
                          binding->specs ? "declare it under \"params\", or correct the name"
                                         : "only ${task} may stand here",
                          "${%s} is not a parameter", name);
    if (!value)
        return add_left_out(binding, key, name, slot, out, err);
    /* In a host a label is a segment, so a value has only the dots that its `match` spells out. */
    if (slot == SLOT_ORIGIN && *value &&
        (!text_only(value, NAME_BYTES ".") ||
         count_dots(value) != count_dots(json_get_string(spec, "match"))))
        return field_fail(binding, key, err, "give a value without further dots or marks",
                          "the value of %s would add structure to the origin", name);
    if (slot == SLOT_PATH)
        buf_add_percent(out, reader_of_text(value),
                        path_slash_use(reader_of(out->data, out->len)) == SLASH_IN_NAME ? "@+=!"
                                                                                        : "@+=!/");
    else
        buf_add_text(out, value);
    return true;
}

static bool ends_in_escape(struct reader text)
{
    return reader_chop(&text, "%") || (text.left >= 2 && text.at[text.left - 2] == '%');
}

static bool check_expanded(const struct binding *binding, const char *key, const struct buf *out,
                           struct err *err)
{
    if (out->len > PATTERN_MAX)
        return field_fail(binding, key, err, "shorten it", "is longer than %d bytes", PATTERN_MAX);
    if (strstr(buf_text(out), "***"))
        return field_fail(binding, key, err, "use * within a segment, and ** across segments",
                          "has three stars in a row");
    return !has_hidden_character(buf_text(out)) ||
           field_fail(binding, key, err, "type it again without that character",
                      "has a control character, an invisible one or a no-break space");
}

bool params_expand(const struct binding *binding, const char *key, const char *text, enum slot slot,
                   struct buf *out, struct err *err)
{
    struct reader in = reader_of_text(text), before;
    char name[PARAM_NAME_MAX + 1];

    while (out->len <= PATTERN_MAX && reader_until(&in, "${", &before)) {
        struct reader word = reader_span(&in, NAME_BYTES);

        if (!reader_skip(&in, "}") || word.left == 0 || word.left > PARAM_NAME_MAX)
            return field_fail(binding, key, err, "write a parameter as ${name}",
                              "has a \"${\" without a name and \"}\"");
        if (slot == SLOT_PATH && ends_in_escape(before))
            return field_fail(binding, key, err, "finish the escape first",
                              "has a parameter inside a percent-escape");
        (void)snprintf(name, sizeof name, "%.*s", (int)word.left, word.at);
        buf_add(out, before.at, before.left);
        if (!add_value(binding, key, name, slot, out, err))
            return false;
    }
    buf_add(out, in.at, in.left);
    return check_expanded(binding, key, out, err);
}

static bool check_spec(const char *name, const json_t *spec, struct err *err)
{
    static const char *const keys[] = {"match", "default", "optional", "description", NULL};
    struct binding binding = {0};
    const char *text = "";
    bool optional = false;

    if (!is_param_name(name) || text_equal(name, "task"))
        return err_set(err, ERR_MALFORMED,
                       "use 1 to 20 letters, digits, '_' or '-'; ${task} is always there",
                       "params: \"%.64s\" cannot name a parameter", name);
    (void)snprintf(binding.place, sizeof binding.place, "params.%s", name);
    if (!document_check_keys(spec, binding.place, keys, err) ||
        !field_string(&binding, spec, "match", &text, err) ||
        !field_bool(&binding, spec, "optional", &optional, err))
        return false;
    if (!*text)
        return field_fail(&binding, "match", err, "write a pattern such as acme/*", "is empty");
    if (optional && json_object_get(spec, "default"))
        return field_fail(&binding, "optional", err, "keep one of the two",
                          "cannot go with a default");
    return !json_object_get(spec, "description") ||
           field_string(&binding, spec, "description", &text, err);
}

bool params_check(const json_t *specs, struct err *err)
{
    const char *name;
    json_t *spec;

    if (specs && !json_is_object(specs))
        return err_set(err, ERR_MALFORMED, "write it like {\"repo\": {\"match\": \"acme/*\"}}",
                       "params: must be an object");
    if (json_object_size(specs) > PARAMS_MAX)
        return err_set(err, ERR_MALFORMED, "split the template", "params: has more than %d entries",
                       PARAMS_MAX);
    json_object_foreach ((json_t *)specs, name, spec)
        if (!check_spec(name, spec, err))
            return false;
    return true;
}

static bool check_value(const char *name, const char *value, const char *match, struct err *err)
{
    const char *flaw = value_flaw(value);

    if (flaw)
        err_set(err, ERR_MALFORMED, "", "the value of %s %s", name, flaw);
    else if (!pattern_matches(match, value))
        err_set(err, ERR_MALFORMED, "", "%s=%.200s does not match %s", name, value, match);
    else
        return true;
    return err_hint(err, "give %s one literal value that matches %s", name, match);
}

/* A digit is at home in a host, a port, a path and a ref. */
static json_t *sample_value(const char *match)
{
    AUTO(buf) value = {0};

    for (; *match; match++)
        if (*match != '*' || match[1] != '*')
            buf_add_char(&value, (char)(*match == '*' ? '1' : *match));
    return json_text(buf_text(&value));
}

struct param_resolver {
    const char *template, *task;
    const json_t *given;
    bool sample;
    json_t *values;
};

static bool resolve(const struct param_resolver *r, const char *name, const json_t *spec,
                    struct err *err)
{
    const char *value = json_get_string(r->given, name);
    bool has_default = json_object_get(spec, "default") != NULL;
    AUTO(buf) match = {0};
    AUTO(buf) fallback = {0};

    if (!expand_spec(name, spec, "match", r->task, &match, err) ||
        (has_default && !expand_spec(name, spec, "default", r->task, &fallback, err)))
        return false;
    if (!value && has_default)
        value = buf_text(&fallback);
    if (!value && json_get_bool(spec, "optional"))
        return true;
    if (!value && r->sample) {
        json_object_set_new(r->values, name, sample_value(buf_text(&match)));
        return true;
    }
    if (!value) {
        err_set(err, ERR_MALFORMED, "", "the parameter %s has no value", name);
        return err_hint(err, "write %s:%s=VALUE, with a value that matches %s", r->template, name,
                        buf_text(&match));
    }
    bool empty_default = has_default && !fallback.len && !*value;
    if (!empty_default && !check_value(name, value, buf_text(&match), err))
        return r->sample ? err_prefix(err, "params.%s.default", name) : false;
    json_object_set_new(r->values, name, json_text(value));
    return true;
}

static bool check_given(const json_t *specs, const json_t *given, struct err *err)
{
    const char *names[PARAMS_MAX + 1] = {0}, *name;
    size_t count = 0;
    json_t *value;

    if (!given)
        return true;
    json_object_foreach ((json_t *)specs, name, value)
        names[count++] = name;
    if (!document_check_keys(given, "params", names, err))
        return count ? false : err_hint(err, "this template has no parameters");
    json_object_foreach ((json_t *)given, name, value)
        if (!json_is_string(value))
            return err_set(err, ERR_MALFORMED, GRANT_HINT, "the value of %s is no string", name);
    return true;
}

bool params_resolve(const json_t *document, const json_t *given, const char *task, bool sample,
                    json_t **out, struct err *err)
{
    json_t *specs = json_object_get(document, "params"), *spec;
    json_auto_t *values = json_object();
    struct param_resolver resolver = {json_get_string(document, "name"), task, given, sample,
                                      values};
    const char *name;

    if (!check_given(specs, given, err))
        return false;
    json_object_foreach (specs, name, spec)
        if (!resolve(&resolver, name, spec, err))
            return false;
    *out = MOVE(values);
    return true;
}
