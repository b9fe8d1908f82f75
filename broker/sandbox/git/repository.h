/* Finds the repositories that a sandbox will see, and gives each a mirror. */
#pragma once

#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/git/mirror.h"
#include "broker/sandbox/shield.h"

struct survey {
    struct shield *shield;
    struct mirrors *mirrors; /* gets those whose changes count */
    const char *layer;       /* or NULL */
    bool writable_git;

    struct git_settings users;
    struct mirrors tops;    /* one for each `.git`, read-only ones too */
    struct texts checkouts; /* those that are done */
};

void survey_drop(struct survey *survey);
/* Chooses git and what it needs, carries the user's settings in, and adds the repository at the top
 * of each of the user's mounts. */
MUST_USE bool survey_mounts(struct survey *survey, const char *bwrap, struct err *err);
/* Adds a repository that lies deeper in a mount, with its submodules and worktrees. */
MUST_USE bool survey_checkout(struct survey *survey, const char *checkout, struct err *err);
/* For one in an ignored directory, which gets no mirror: watches the files that it has git obey. */
MUST_USE bool survey_ignored(struct survey *survey, const char *checkout, struct err *err);
