/* The syntax of git-config(1). */
#pragma once

#include "base/err.h"
#include "base/reader.h"

struct git_setting {
    const char *section, *name; /* lower case */
    const char *subsection;     /* NULL if there is none */
    const char *value;          /* NULL for a name alone, which means true */
};

typedef bool git_visit(void *context, const struct git_setting *setting, struct err *err);

/* Visits each setting in order, and follows no include. */
MUST_USE bool gitconfig_parse(struct reader in, git_visit *visit, void *context, struct err *err);
