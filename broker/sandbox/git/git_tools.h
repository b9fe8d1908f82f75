/* Chooses the programs with which chit itself runs git. */
#pragma once

#include "broker/sandbox/git/git_call.h"
#include "broker/sandbox/layout.h"

/* The strings go to `arena`. */
void git_tools_choose(const struct layout *layout, const char *bwrap, struct arena *arena,
                      struct git_tools *out);
