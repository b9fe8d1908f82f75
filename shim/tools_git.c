/* Git's settings go in GIT_CONFIG_KEY_n and GIT_CONFIG_VALUE_n, which outrank every file. */
#include "base/text.h"
#include "shim/own_task.h"
#include "shim/tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SETTINGS_MAX = 4096 };

/* Sets SECTION.ORIGIN/.NAME, or SECTION.NAME without an origin, after any inherited settings. */
static bool git_set(const char *section, const char *origin, const char *name, const char *value,
                    struct err *err)
{
    const char *inherited = getenv("GIT_CONFIG_COUNT");
    struct reader digits = reader_of_text(inherited && *inherited ? inherited : "0");
    AUTO_FREE char *key = origin ? text_format("%s.%s/.%s", section, origin, name)
                                 : text_format("%s.%s", section, name);
    char key_name[48], value_name[48], count[24];
    uint64_t n;

    if (!reader_number(&digits, 10, SETTINGS_MAX, &n) || digits.left)
        return err_set(err, ERR_MALFORMED, "unset it", "GIT_CONFIG_COUNT is not a number up to %d",
                       SETTINGS_MAX);
    (void)snprintf(key_name, sizeof key_name, "GIT_CONFIG_KEY_%u", (unsigned)n);
    (void)snprintf(value_name, sizeof value_name, "GIT_CONFIG_VALUE_%u", (unsigned)n);
    (void)snprintf(count, sizeof count, "%u", (unsigned)n + 1);
    return env_set(key_name, key, err) && env_set(value_name, value, err) &&
           env_set("GIT_CONFIG_COUNT", count, err);
}

static bool rewrite_ssh_remotes(const char *origin, struct err *err)
{
    static const char *const forms[][2] = {
        {"git@", ":"},   {"git@", ":/"},  {"ssh://git@", "/"},     {"ssh://git@", ":22/"},
        {"ssh://", "/"}, {"git://", "/"}, {"git+ssh://git@", "/"}, {"", ":"},
    };
    struct reader host = origin_host(origin);

    for (size_t i = 0; i < COUNT(forms); i++) {
        AUTO_FREE char *prefix = text_format("%s%.*s%s", forms[i][0], (int)host.left,
                                             (const char *)host.at, forms[i][1]);
        if (!git_set("url", origin, "insteadOf", prefix, err))
            return false;
    }
    return true;
}

/* The empty helper clears inherited ones, which git would otherwise hand the token to store. */
static bool use_helper(const char *origin, struct err *err)
{
    return git_set("credential", origin, "helper", "", err) &&
           git_set("credential", origin, "helper",
                   "!\"${CHIT_SOCKET%/*}/chit-shim\" git-credential", err) &&
           git_set("credential", origin, "useHttpPath", "true", err);
}

/* Adds the origins of the grant's git rules to `origins`: true where a direct grant names one. */
static bool collect_origins(const json_t *grant, json_t *origins)
{
    for (size_t n = 0; grant_origin(grant, n); n++) {
        const char *origin = grant_origin(grant, n);
        bool direct = grant_is_direct(grant) || json_is_true(json_object_get(origins, origin));

        if (grant_route_is(grant, n, "git") &&
            json_object_set_new(origins, origin, json_boolean(direct)) < 0)
            return false;
    }
    return true;
}

bool git_set_up(const struct tools *tools, struct err *err)
{
    json_auto_t *origins = json_object();
    const char *origin;
    json_t *direct;

    for (size_t i = 0; i < json_array_size(tools->grants); i++)
        if (!collect_origins(json_array_get(tools->grants, i), origins))
            return err_no_memory(err);
    json_object_foreach (origins, origin, direct) {
        if (!strchr(origin, '*') && !rewrite_ssh_remotes(origin, err))
            return false;
        if (json_is_true(direct) && !use_helper(origin, err))
            return false;
    }
    /* A plain `git push` then needs no upstream, which a read-only configuration cannot record. */
    return git_set("push", NULL, "default", "current", err) &&
           env_set("GIT_TERMINAL_PROMPT", "0", err);
}
