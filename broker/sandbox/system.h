/* The part of the layout that every sandbox has: programs, harmless settings, and a user. */
#pragma once

#include "broker/sandbox/layout.h"

MUST_USE bool layout_add_system(struct layout *layout, struct err *err);
