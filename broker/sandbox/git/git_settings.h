/* Git's settings, as git itself reads them, and as text for another git. */
#pragma once

#include "broker/sandbox/git/git_call.h"

struct git_setting {
    const char *scope; /* "system", "global", "local" or "worktree" */
    const char *file;  /* where it stands; NULL if in none */
    const char *key;   /* with the section and the name in lower case */
    const char *value; /* NULL for a name alone, which means true */
};

/* In the order in which git reads them. Zeroed, it is empty. */
struct git_settings {
    ARRAY(struct git_setting) list;
    struct buf text; /* holds the strings */
};

void git_settings_drop(struct git_settings *settings);
/* All that this git obeys. */
MUST_USE bool git_settings_read(const struct git *git, struct git_settings *out, struct err *err);
/* What one file says. It may be an agent's: no include is followed. */
MUST_USE bool git_settings_parse(const struct git_tools *tools, struct reader file,
                                 struct git_settings *out, struct err *err);

/* Whether a key matches an extended shell pattern. */
bool git_key_is(const char *key, const char *pattern);
/* The last value of a key that matches, or NULL. */
const char *git_settings_get(const struct git_settings *settings, const char *pattern);
bool git_is_true(const char *value);
/* Appends one setting as a file would have it. */
void git_setting_write(const char *key, const char *value, struct buf *out);
/* Adds the options with which git runs none of these settings' filters. A filter may
 * run what an agent wrote, such as a package in the checkout's virtual environment. */
void git_without_filters(const struct git_settings *settings, bool keep_lfs, struct texts *options);
