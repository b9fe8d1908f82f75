/* Brings objects from the private side to the host's. They travel as a pack, which the host's git
 * takes apart and checks as it would a stranger's push. */
#pragma once

#include "broker/sandbox/git/mirror.h"

/* Brings what these changes name, with the files of git-lfs and any change of a shallow clone's
 * boundary. `host` is the host's state. `types` gets each named id that the host now has, with its
 * type. */
MUST_USE bool objects_import(const struct mirrors *mirrors, struct mirror *mirror,
                             const struct differences *changes, const struct listing *host,
                             struct listing *types, struct err *err);
/* Has git-lfs install its hooks in a checkout with LFS files, since without them a push sends only
 * pointers. They go to the git directory `common`, and replace none of the user's. */
void objects_install_lfs_hooks(const struct git_tools *tools, const char *checkout,
                               const char *common);
