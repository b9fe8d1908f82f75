/* What a git directory amounts to, as a listing. Only this passes between the sandbox's directory
 * and the host's, besides objects. Each name starts with the letter of its kind. */
#pragma once

#include "broker/sandbox/git/git_call.h"
#include "broker/sandbox/listing.h"

enum state_kind {
    STATE_SETTING = 'C', /* key: its values, on a line each */
    STATE_FILE = 'F',    /* a file of an unfinished merge or the like: its text */
    STATE_SHALLOW = 'G', /* no name: the commits whose parents are missing */
    STATE_HEAD = 'H',    /* no name: an id; or a branch, a space, and its id if it has one */
    STATE_INDEX = 'I',   /* path: a flag, then "MODE ID STAGE;" for each stage */
    STATE_REF = 'R',     /* ref: an id, or the name of another ref */
    STATE_STASH = 'S',   /* id: its place from the oldest, a space, and its message */
};

enum index_flag { INDEX_PLAIN = '-', INDEX_SKIPPED = 'S', INDEX_INTENDED = 'N' };
#define GITLINK_MODE "160000"
#define HEAD_NAME ((const char[]){STATE_HEAD, 0})

/* Where the files of a git directory are, for tree.h. `dir` is empty or ends in a slash. */
struct state_files {
    const char *root, *dir;
};

/* HEAD, the index and the files, which each worktree has for itself. */
MUST_USE bool state_read_own(const struct git *git, struct state_files files, struct listing *out,
                             struct err *err);
/* The rest, which worktrees share. */
MUST_USE bool state_read_shared(const struct git *git, struct state_files files,
                                struct listing *out, struct err *err);
/* The branches that some worktree has checked out, by their full names. */
MUST_USE bool state_read_busy(const struct git *git, struct listing *out, struct err *err);

/* Whether the git directory keeps this STATE_FILE as a ref, as one with a reftable does some. */
bool state_file_is_ref(const char *root, const char *dir, const char *name);
/* The branch in a value of STATE_HEAD, from malloc; or NULL. */
char *state_head_branch(const char *head);
/* The id in it, which may be empty. */
const char *state_head_id(const char *head);
/* Takes the next stage from a value of STATE_INDEX, after its flag. */
bool state_next_stage(struct reader *stages, struct reader *mode, struct reader *id,
                      struct reader *stage);
