/* The work of one run: what the sandbox was given, and what it changed. It is kept in a directory
 * of its own under CHIT_HOME, which no sandbox sees:
 *
 *     work.json           this struct
 *     files/N/a, files/N/b    each changed file of area N, before and after
 *     commits.patch       what the commits changed and the files do not show
 *     pushes              what was pushed
 *     states/, git/       the mirrors' states and private directories; for an overlay, in its layer
 *
 * Until the run has been gathered there are also the snapshot (files/N/saved, files/N/listing and
 * sources/) and the stand-ins. */
#pragma once

#include "broker/sandbox/git/mirror.h"
#include "broker/sandbox/held.h"

#define COMMITS_PATCH "commits.patch"
#define PUSHES_FILE "pushes"

/* A writable mount. The first is the working directory. */
struct area {
    const char *root;  /* on the host */
    const char *upper; /* with an overlay, where its writes land */
    bool searched;     /* it has a snapshot; otherwise only an overlay tells what changed */
};

struct file_change {
    int64_t area;
    const char *path;
    bool had, has;                  /* whether the file existed before, and after */
    bool saved_before, saved_after; /* whether a and b have it */
    int64_t new_dirs;               /* how many directories above it only one side has */
    int64_t git;                    /* an enum git_file */
    bool obeyed;                    /* by a tool on the host */
    bool vouched;  /* it is new and obeyed, and may stay if the agent has added it to git */
    bool quiet;    /* in an overlay, an ignored file: it is kept from the layer, and not shown */
    bool in_place; /* the checkout has the agent's version */
    bool kept;     /* the user has said so */
};

/* The numbers are saved. */
enum work_stage { WORK_RUNNING, WORK_GATHERED, WORK_KEPT, WORK_DISCARDED };

struct work {
    const char *dir, *workdir, *layer;
    const char *earlier; /* the directory of the last run with the same layer, or NULL */
    int64_t stage;
    int64_t prepared, started,
        ended;             /* in Unix milliseconds; the snapshot lies between the first two */
    int64_t first_started; /* of the layer's first run */
    int64_t output,
        error_output; /* the inodes of the files that `chit run` itself writes to, or 0 */
    bool writable_git;
    bool stranded; /* a private git directory holds work that the host lacks */
    struct mirrors mirrors;
    struct held_paths held;
    ARRAY(struct area) areas;
    ARRAY(struct file_change) files;
    int64_t commits;
    struct texts history;      /* branches and their commits, as lines */
    struct texts ignored;      /* where ignored files were written */
    struct texts repositories; /* that the agent made or checked out */
    const char *pushes;        /* in words; NULL until the broker has been asked */
    struct texts notes;
    int lock;
    struct arena arena;
};

/* An empty one for this directory. It holds the lock on it once work_lock has succeeded. */
NEVER_NULL struct work *work_new(const char *dir);
void work_drop(struct work **slot);
/* False while another process has the lock, unless it `waits`. */
bool work_lock(struct work *work, bool waits);
MUST_USE bool work_save(const struct work *work, struct err *err);
MUST_USE bool work_load(struct work *work, struct err *err);

/* The directory `side` of an area, such as "a". It is made if need be. From malloc. */
char *work_side(const struct work *work, int64_t area, const char *side);
/* The path of the host for a change. From malloc. */
char *work_path(const struct work *work, const struct file_change *change);
/* A path of the host as a person in the working directory would write it. */
const char *work_shown(const struct work *work, const char *path);
/* Whether there is nothing to show, keep or discard. */
bool work_is_empty(const struct work *work);
/* Whether something is held back until the user keeps or discards it. */
bool work_is_waiting(const struct work *work);
