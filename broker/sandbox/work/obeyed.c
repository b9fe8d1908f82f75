#include "broker/sandbox/work/obeyed.h"

#include "base/json.h"
#include "broker/sandbox/embedded.h"

#include <ctype.h>
#include <fnmatch.h>

enum { FLAGS = FNM_PATHNAME | FNM_CASEFOLD };

struct patterns {
    ARRAY(const char *) list;
    /* The first two letters of each pattern, so that most names are dismissed at a glance. */
    bool starts[UINT8_MAX + 1][UINT8_MAX + 1];
};

static struct {
    json_t *data;
    struct patterns files, dependencies;
    ARRAY(const char *) endings; /* of the patterns that start with a star */
} known;

static bool *start_of(struct patterns *patterns, const char *name)
{
    return &patterns->starts[tolower((uint8_t)name[0])][name[0] ? tolower((uint8_t)name[1]) : 0];
}

static void add_patterns(struct patterns *patterns, const json_t *texts)
{
    JSON_EACH (i, text, texts) {
        const char *pattern = json_string_value(text);

        if (*pattern == '*') {
            ARRAY_ADD(&known.endings, pattern + 1);
            continue;
        }
        ARRAY_ADD(&patterns->list, pattern);
        *start_of(patterns, pattern) = true;
    }
}

static void load(void)
{
    if (known.data)
        return;
    known.data = embedded_load("obeyed");
    JSON_EACH_MEMBER (group, texts, json_object_get(known.data, "files"))
        add_patterns(&known.files, texts);
    add_patterns(&known.dependencies, json_object_get(known.data, "dependencies"));
}

static bool matches_at(const struct patterns *patterns, const char *rest)
{
    const size_t len = strlen(rest);

    for (size_t i = 0; i < patterns->list.count; i++) {
        const char *pattern = patterns->list.at[i];

        if (fnmatch(pattern, rest, FLAGS | FNM_LEADING_DIR) == 0 ||
            (strncasecmp(pattern, rest, len) == 0 && pattern[len] == '/'))
            return true;
    }
    return false;
}

static bool matches_anywhere(struct patterns *patterns, const char *path)
{
    load();
    for (const char *rest = path; *rest; rest += strcspn(rest, "/"), rest += *rest == '/')
        if (*start_of(patterns, rest) && matches_at(patterns, rest))
            return true;
    return false;
}

bool obeyed_in_dependencies(const char *path)
{
    return matches_anywhere(&known.dependencies, path);
}

bool obeyed_matches(const char *path)
{
    const size_t len = strlen(path);
    bool matches = matches_anywhere(&known.files, path);

    for (size_t i = 0; i < known.endings.count; i++) {
        const size_t ending = strlen(known.endings.at[i]);

        matches |= len >= ending && strcasecmp(path + len - ending, known.endings.at[i]) == 0;
    }
    return matches && !obeyed_in_dependencies(path);
}

bool obeyed_is_personal(const char *path)
{
    const char *slash = strrchr(path, '/');

    load();
    JSON_EACH (i, pattern, json_object_get(known.data, "personal"))
        if (fnmatch(json_string_value(pattern), slash ? slash + 1 : path, FLAGS) == 0)
            return true;
    return false;
}
