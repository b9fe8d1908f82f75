/* Which files hold the records that come before a log, and which records none of them holds. */
#pragma once

#include "base/arena.h"
#include "broker/audit/source.h"

/* One file's share of the chain. */
struct archive_part {
    const char *path;    /* opened only while it is read, so that many need one descriptor */
    struct source *pipe; /* kept open instead, since it cannot be opened again */
    int64_t first, last;
    int64_t after, through; /* leave out what another part has; 0 for no limit */
    bool is_named;          /* by the user, and not by a record */
    bool is_searched;       /* for the records of other archives */
};

struct archives {
    ARRAY(struct archive_part) parts; /* oldest first */
    struct gap_list gaps;
    struct arena arena;
    int64_t live_first; /* where the source itself began when they were looked for */
    bool are_read;      /* by source_read_new */
};

/* Makes a source begin with its archives: the files named, and with `follows_records` all others
 * that are where its records say. Its `gaps` then say what is lacking. */
MUST_USE bool source_add_archives(struct source *source, const json_t *paths, bool follows_records,
                                  struct err *err);
void archives_drop(struct archives **slot);
