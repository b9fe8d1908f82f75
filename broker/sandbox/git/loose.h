/* A loose repository is one that had no mirror: the agent made it, or it lies in an ignored
 * directory. The agent wrote its real git directory, so each changed file in it is judged after the
 * run, by a list of what is known to do no harm. */
#pragma once

#include "broker/sandbox/git/git_call.h"
#include "broker/sandbox/tree.h"

enum git_file {
    GIT_NOT,    /* it is in no `.git` */
    GIT_INERT,  /* objects, refs, logs and messages */
    GIT_ACTIVE, /* a hook, a link, or anything unknown */
    GIT_CONFIG, /* these five are harmless or not by what they hold */
    GIT_INDEX,
    GIT_TABLES,  /* the list of a reftable's files */
    GIT_POINTER, /* a `.git` that is no directory */
    GIT_ALTERNATES,
};

/* What the file at `path` below `root` is to git. `type` is DT_REG or the like. */
enum git_file loose_classify(const char *root, const char *path, unsigned char type);

/* Whether `head` is the HEAD of a `.git`, or of a submodule or worktree in one. */
bool loose_is_git_dir(const char *root, const char *head);

/* Appends the agent's settings, without those that are new and could do harm. `before` is NULL if
 * the agent made the file. `dir` holds the file, and a work tree must lie in `area`. True if none
 * was left out. */
bool loose_filter_settings(const struct git_tools *tools, const struct buf *before,
                           const struct buf *after, const char *dir, const char *area,
                           struct buf *out);
/* Whether every path in the index of the git directory stays in the checkout. Git checks that when
 * it adds one, but not when it reads the file. The directory's settings must have been filtered. */
bool loose_index_is_sound(const struct git_tools *tools, const char *dir);
bool loose_tables_are_sound(const struct buf *list);
/* Whether `path` is in `area` and has no link on its way. */
bool loose_stays_in(const char *path, const char *area);

/* Git takes any directory with a HEAD, objects and refs for a repository, and obeys it when it is
 * run there. */
bool loose_is_bare(const char *dir);
/* Whether such a one holds something that could do harm. If it `was_one` before the run, only what
 * has changed since then counts. */
bool loose_bare_is_harmful(const struct git_tools *tools, const char *dir, bool was_one,
                           int64_t since);
