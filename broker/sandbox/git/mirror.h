/* The sandbox never sees the host's git directory. It has a private one in its place, which it may
 * write as it likes and which borrows the host's objects. A mirror is such a pair.
 *
 *     private directory --confined git--> state, pack --checks--> host's git --> host's directory
 *
 * Three states are saved for each mirror: the one at the start, the base on which both sides last
 * agreed, and the private one at the end. A change is carried over only if the host still has the
 * base's value, so nothing that the user did meanwhile is overwritten. */
#pragma once

#include "base/text.h"
#include "broker/sandbox/git/git_state.h"

/* Below this, the sandbox sees what it borrows, under the host's paths. */
#define BORROWED "/run/chit-git"

struct mirror {
    const char *top;          /* the host's `.git`, which also holds submodules and worktrees */
    const char *root;         /* the private directory that stands for `top` */
    const char *dir, *common; /* in `top`; they differ for a linked worktree */
    const char *checkout;     /* NULL if the sandbox does not see it */
    bool own;                 /* HEAD, the index and an unfinished merge are carried */
    bool partial;             /* a partial clone, in which objects may be missing */
    bool adopted;             /* the agent made it, and the host's side was made for it */
    bool has_baseline;        /* see work/baseline.h */
    int64_t seeded;           /* the private side's fingerprint at the start */

    /* Not saved. */
    int64_t private_seen, host_seen; /* the fingerprints at the last synchronisation */
    const char *dir_at, *common_at;  /* the host's directories, by descriptor */
};

struct mirrors {
    struct git_tools tools;
    ARRAY(struct mirror *) all; /* a repository before its worktrees and submodules */
    const char *store;          /* holds the private directories and the saved states */
    const char *task;
    struct texts lent; /* source and target of each directory of objects that the sandbox borrows */
    bool keeps_stashes; /* going back leaves the agent's, which may hold the only copy of a file */
    struct texts *notes;
    struct arena *arena;
};

/* 16 digits that stand for a path in a file's name. */
struct short_text path_digest(const char *path);
/* Copies the mirror and its strings. */
struct mirror *mirrors_add(struct mirrors *mirrors, struct mirror mirror);
/* The mirror of a git directory of the host's, or NULL. */
struct mirror *mirrors_find(const struct mirrors *mirrors, const char *dir);

/* Whether refs, the stash and settings are carried by this mirror. */
bool mirror_is_shared(const struct mirror *mirror);
/* With --writable-git the sandbox has the host's own directory, and nothing is carried. */
bool mirror_is_direct(const struct mirror *mirror);
/* For messages. */
const char *mirror_name(const struct mirror *mirror);
/* The path below `root` of `name` in a directory of the host's. From malloc. */
char *mirror_inner_path(const struct mirror *mirror, const char *dir, const char *name);

/* Git on the host's side. It has an empty work tree, so that it reads no file of the agent's, and
 * reaches the directory by a descriptor, so that no other can be put in its place. */
struct git mirror_host(const struct mirrors *mirrors, struct mirror *mirror);
/* Git on the private side. `mounts` is filled, and must outlive the result. */
struct git mirror_confined(const struct mirrors *mirrors, const struct mirror *mirror,
                           bool writable, struct texts *mounts);
/* Adds a source and a target for each directory of objects that the private side borrows. */
void mirror_borrowed(const struct mirror *mirror, struct texts *pairs);

enum mirror_side {
    SIDE_HOST,
    SIDE_PRIVATE,
    SIDE_UNTOUCHED, /* the private side, before an agent has had it */
};

MUST_USE bool mirror_read(const struct mirrors *mirrors, struct mirror *mirror,
                          enum mirror_side side, struct listing *out, struct err *err);
/* A number that changes when the side's state does. It costs no process. */
int64_t mirror_fingerprint(const struct mirror *mirror, enum mirror_side side);

/* `which` is "start", "base" or "end". */
MUST_USE bool mirror_save(const struct mirrors *mirrors, const struct mirror *mirror,
                          const char *which, const struct listing *state, struct err *err);
MUST_USE bool mirror_load(const struct mirrors *mirrors, const struct mirror *mirror,
                          const char *which, struct listing *out, struct err *err);
bool mirror_has(const struct mirrors *mirrors, const struct mirror *mirror, const char *which);
void mirror_forget(const struct mirrors *mirrors, const struct mirror *mirror);
/* Reads a side, and saves it as the start. */
MUST_USE bool mirror_begin(const struct mirrors *mirrors, struct mirror *mirror,
                           enum mirror_side side, struct listing *out, struct err *err);
