/* The copy of git's configuration that a sandbox reads. */
#pragma once

#include "base/buf.h"
#include "broker/sandbox/gitconfig_parse.h"

/* Appends the setting, as a file would have it, if it is on the list of those that a sandbox
 * needs and that hold no credential. A URL loses its user, password and query. */
void gitconfig_copy(const struct git_setting *setting, struct buf *out);
