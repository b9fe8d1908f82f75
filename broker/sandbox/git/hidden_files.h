/* Tells the sandbox's git to leave hidden files alone. It cannot read their covers, and would
 * otherwise refuse `git add -A` and `git commit -a`. */
#pragma once

#include "broker/sandbox/git/mirror.h"
#include "broker/sandbox/hide.h"

MUST_USE bool hidden_files_tell_git(struct mirrors *mirrors, const struct hiding *hiding,
                                    struct err *err);
