#include "broker/policy/rules/package_file.h"

#include "base/text.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/policy_limits.h"
#include "broker/policy/core/texts.h"

/* The hyphen that ends the name, or NULL. A wheel's name has none. After the version, a gem may
 * have a platform with numbers of its own, and a Python source archive has nothing. */
static const char *end_of_name(const char *file, bool python)
{
    const char *found = NULL;

    if (python &&
        (text_ends(file, ".whl") || text_ends(file, ".whl.metadata") || text_ends(file, ".egg")))
        return strchr(file, '-');
    for (const char *at = strchr(file, '-'); at && (python || !found); at = strchr(at + 1, '-')) {
        size_t digits = strspn(at + 1, DIGITS);

        if (digits && at[1 + digits] == '.')
            found = at;
    }
    return found ?: strrchr(file, '-');
}

bool package_file_matches(const char *pattern, const char *path, unsigned flags)
{
    if (!text_ends(pattern, "-*"))
        return true;
    const char *end = end_of_name(strrchr(path, '/') ?: path, flags & MATCH_PYTHON);
    if (!end)
        return false;
    AUTO_FREE char *wanted = xstrndup(pattern, strlen(pattern) - strlen("-*"));
    AUTO_FREE char *name = xstrndup(path, (size_t)(end - path));
    return pattern_matches_as(wanted, name, flags);
}
