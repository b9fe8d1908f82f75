/* Finding the other parts of an installation from this program's own path. */
#pragma once

#include "base/err.h"

/* The path of chit-keeper, chit-gateway or chit-shim: beside this program, or where it installs. */
MUST_USE bool settings_find_program(const char *name, char **out, struct err *err);
/* The path of a file in share/chit, in an installed tree or a build directory. */
MUST_USE bool settings_find_data(const char *name, char **out, struct err *err);
