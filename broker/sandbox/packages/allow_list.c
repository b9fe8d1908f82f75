#include "broker/sandbox/packages/allow_list.h"

#include "base/text.h"
#include "broker/sandbox/notice.h"

#include <ctype.h>
#include <fnmatch.h>

enum { UNKNOWN_NAMED_MAX = 4, UNKNOWN_NAME_MAX = 64 };

/* So that ignore-scripts, ignoreScripts and IGNORE_SCRIPTS are one name. Bundler writes a dot as
 * two underscores. */
static char *canonical(const char *name)
{
    AUTO(buf) out = {0};

    for (; *name; name++) {
        if (text_starts(name, "__"))
            buf_add_char(&out, '.');
        else if (*name != '-' && *name != '_')
            buf_add_char(&out, (char)tolower((unsigned char)*name));
    }
    return buf_take(&out);
}

static bool is_listed(const json_t *patterns, const char *name, bool in_any_section)
{
    JSON_EACH (i, written, patterns) {
        AUTO_FREE char *pattern = canonical(json_string_value(written));

        for (const char *rest = name; rest; rest = in_any_section ? strchr(rest, '.') : NULL)
            if (fnmatch(pattern, rest += *rest == '.', FNM_EXTMATCH) == 0)
                return true;
    }
    return false;
}

enum setting_fate allow_list_judge(const struct scrubber *scrubber, const char *name)
{
    const bool sections = json_get_bool(scrubber->tool, "in_any_section");
    AUTO_FREE char *plain = canonical(name);

    if (is_listed(json_object_get(scrubber->tool, "kept"), plain, sections))
        return SETTING_KEPT;
    if (is_listed(json_object_get(scrubber->tool, "quiet"), plain, sections) ||
        is_listed(json_object_get(scrubber->knowledge, "quiet"), plain, true))
        return SETTING_QUIET;
    return SETTING_UNKNOWN;
}

bool allow_list_refuses(const struct scrubber *scrubber, const char *value)
{
    const char *pattern = json_get_string(scrubber->tool, "refused_values");

    return pattern && value && fnmatch(pattern, value, FNM_EXTMATCH) == 0;
}

static json_t *filter_leaf(struct scrubber *scrubber, const json_t *value, const char *name,
                           json_t *unknown)
{
    const enum setting_fate fate = allow_list_refuses(scrubber, json_string_value(value))
                                       ? SETTING_UNKNOWN
                                       : allow_list_judge(scrubber, name);
    const bool is_empty = json_is_null(value) || json_is_array(value) || json_is_object(value) ||
                          text_equal(json_string_value(value), "");
    AUTO(buf) text = {0};

    if (fate == SETTING_UNKNOWN && !is_empty)
        json_object_set_new(unknown, name, json_true());
    if (fate != SETTING_KEPT)
        return NULL;
    if (!json_is_string(value))
        return json_deep_copy(value);
    scrub_text(scrubber, json_string_value(value), &text);
    return json_string(buf_text(&text));
}

/* NULL if nothing of it is kept. The items of a list have the list's name. */
static json_t *filter_value(struct scrubber *scrubber, const json_t *value, const char *name,
                            json_t *unknown)
{
    if (!json_object_size(value) && !json_array_size(value))
        return filter_leaf(scrubber, value, name, unknown);
    json_auto_t *kept = json_is_array(value) ? json_array() : json_object();
    JSON_EACH (i, item, value)
        json_array_append_new(kept, filter_value(scrubber, item, name, unknown));
    JSON_EACH_MEMBER (key, member, value) {
        AUTO_FREE char *longer = text_format("%s%s%s", name, *name ? "." : "", key);
        json_t *part = filter_value(scrubber, member, longer, unknown);
        AUTO(buf) clean_key = {0};

        if (!part)
            continue;
        scrub_text(scrubber, key, &clean_key);
        json_object_set_new(kept, buf_text(&clean_key), part);
    }
    return json_object_size(kept) || json_array_size(kept) ? MOVE(kept) : NULL;
}

json_t *allow_list_filter(struct scrubber *scrubber, const json_t *tree, json_t *unknown)
{
    return filter_value(scrubber, tree, "", unknown) ?: allocated(json_object());
}

/* A token that was pasted on a line of its own would be a name too. It has digits. */
static bool is_safe_to_print(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isalpha((unsigned char)*c) && !strchr("-_.:@", *c))
            return false;
    return strlen(name) <= UNKNOWN_NAME_MAX;
}

void allow_list_report(const char *place, const json_t *unknown)
{
    AUTO(buf) names = {0};
    size_t named = 0;

    JSON_EACH_MEMBER (name, value, unknown)
        if (named < UNKNOWN_NAMED_MAX && is_safe_to_print(name))
            buf_printf(&names, "%s%s", named++ ? ", " : "", name);
    const size_t others = json_object_size(unknown) - named;
    if (others)
        buf_printf(&names, named ? " and %zu more" : "%zu of the settings", others);
    if (names.len)
        notice("not carried in from %s, as unknown to chit: %s", place, names.data);
}
