/* The part of the layout that every sandbox has: programs, harmless settings, and a user. */
#pragma once

#include "broker/sandbox/layout.h"

/* Fills a zeroed layout with that, an empty home, and the working directory. */
MUST_USE bool layout_open(struct layout *layout, const struct privacy *privacy, struct err *err);
