/* The paths that a run shields, and the check of those that a mount cannot hold alone. */
#pragma once

#include "broker/sandbox/text_list.h"

/* Directories in the run's own. The first two hold files under the host's paths. */
#define STAND_INS "stand-ins"
#define ORIGINALS "originals"
#define DISPLACED "displaced"

/* The numbers are saved. */
enum held_kind {
    HELD_ABSENT = 1, /* git would obey a file here */
    HELD_LINK,       /* on the way to something that git obeys */
    HELD_GIT_DIR,    /* the sandbox has a private one */
    HELD_OBEYED,     /* the sandbox has a stand-in, whose changes are set aside */
    HELD_POINTER,    /* a `.git` file; changes of its stand-in are dropped */
    HELD_SUBMODULE,  /* an empty submodule; what its stand-in holds moves in at the end */
    HELD_WATCHED,    /* git obeys it, and it has no stand-in; a change is set aside at the end */
};

struct held_path {
    int64_t kind;
    const char *path, *link;
    int64_t inode; /* of a git directory; for a stand-in, held_identity of the original */
    int place; /* not saved: a descriptor that follows a git directory when it is renamed, or 0 */
};

struct held_paths {
    ARRAY(struct held_path) list;
    struct texts linked; /* what the links among the obeyed files lead to */
    struct texts made;   /* directories that exist only to be mounted on */
};

/* Moves what has appeared at an absent path, or in place of a link or a git directory, into the
 * run's directory `dir`, and puts the original back. Call it first before the agent starts.
 *
 * A mount keeps a name only against processes that have that mount. One that makes a namespace of
 * its own can rename the mount point, which is why git directories are checked too. */
void held_restore(struct held_paths *held, const char *dir, struct texts *notes);
bool held_kind_is_obeyed(int64_t kind);
/* The entry of such a kind that is this path or holds it, or NULL. */
const struct held_path *held_obeyed(const struct held_paths *held, const char *path);
/* Tells a file from any that replaces it, even under the same inode. */
int64_t held_identity(const char *path);
/* Moves a path of `root` into the run's directory, and notes that git would have obeyed `name`. */
void held_displace(const char *root, const char *path, const char *name, const char *dir,
                   struct texts *notes);
