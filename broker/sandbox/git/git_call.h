/* Runs git for chit's own purposes. It never runs a hook or a file monitor, and reaches no remote.
 *
 * Git obeys the directory that it works in. So on a directory that an agent wrote, it runs
 * confined: in a sandbox of its own, and what it prints is input like any other. */
#pragma once

#include "base/buf.h"
#include "broker/sandbox/text_list.h"

/* Chosen before a run, from places that its agent cannot write. */
struct git_tools {
    const char *program; /* NULL if the host has no git */
    const char *path;    /* the PATH for that one */
    const char *bwrap;
    const char *inner;   /* the git that runs confined */
    struct texts system; /* bubblewrap's arguments for what `inner` needs */
    int interrupt;       /* a confined git is stopped once this can be read; or 0 */
};

/* Where git runs. All but `tools` may be left out. */
struct git {
    const struct git_tools *tools;
    const char *dir, *common, *work_tree, *objects, *shallow; /* GIT_DIR and so on */
    const char *cwd;
    const struct texts *mounts;  /* confines it; bubblewrap's arguments */
    const struct texts *options; /* before the command's name */
    bool plain;                  /* without the user's and the system's settings */
};

struct git_io {
    struct reader input;
    struct buf *output;
    int from, to; /* files in place of those two, unless 0 */
    bool slow;    /* it may take minutes */
    int allowed;  /* an exit status that is no failure, besides 0 */
};

/* The list ends with NULL. The error has git's own words. */
__attribute__((sentinel)) bool git_run(const struct git *git, struct git_io io, struct err *err,
                                       ...);
bool git_run_words(const struct git *git, struct git_io io, const struct texts *words,
                   struct err *err);

/* Takes the next record of what git printed with -z, as a string. NULL at the end. */
const char *git_next(struct reader *output);
/* Whether this is a whole object id, of either length. */
bool git_is_id(struct reader text);
/* Whether this is the name of a ref that starts with `prefix`, by git-check-ref-format(1). */
bool git_is_ref(const char *name, const char *prefix);
/* Whether git may have this path in an index: it stays in the checkout and out of `.git`. */
bool git_is_path(const char *path);
