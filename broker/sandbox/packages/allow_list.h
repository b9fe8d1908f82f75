/* Which of a package manager's settings a sandbox gets. A credential can stand in almost any, so
 * only those on the tool's list are kept. */
#pragma once

#include "broker/sandbox/packages/scrub.h"

enum setting_fate {
    SETTING_UNKNOWN, /* left out; it may be a guard, so the person is told */
    SETTING_QUIET,   /* left out: a credential, a proxy, a path of the host, or a matter of taste */
    SETTING_KEPT,
};

/* `name` has the keys that lead to the setting, joined by dots. */
enum setting_fate allow_list_judge(const struct scrubber *scrubber, const char *name);
/* Some settings hold a tool's flags. Whether these may have a proxy or a secret among them, which
 * makes the setting count as unknown. */
bool allow_list_refuses(const struct scrubber *scrubber, const char *value);
/* A new tree with what is kept, scrubbed. The names of unknown settings become keys of `unknown`.
 */
NEVER_NULL json_t *allow_list_filter(struct scrubber *scrubber, const json_t *tree,
                                     json_t *unknown);
/* Says in one line that these were left out of `place`, if there are any. */
void allow_list_report(const char *place, const json_t *unknown);
