/* The part of the layout that every sandbox has: programs, harmless settings, and a user. */
#pragma once

#include "broker/sandbox/layout.h"

/* Fills a zeroed layout with that, an empty home, and the working directory. */
MUST_USE bool layout_open(struct layout *layout, const struct privacy *privacy, struct err *err);
/* Adds the user's account. It comes after the user's mounts, since one may bring the login shell.
 */
void layout_add_user(struct layout *layout);
/* Whether `path`, which may be NULL, is a shell that the sandbox can run. */
bool layout_has_shell(const struct layout *layout, const char *path);
