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
    struct gaps gaps;
    struct arena arena;
};

/* For the records before `first`, where `live` begins. Takes the files in `paths`. With
 * `follows_records`, it looks for the others where the records say. `found` starts zeroed, and
 * must be dropped after a failure too. */
MUST_USE bool archives_find(struct source *live, int64_t first, const json_t *paths,
                            bool follows_records, struct archives *found, struct err *err);
void archives_drop(struct archives *archives);

/* The part as a source, which is borrowed from it or from *opened. */
MUST_USE bool archive_part_open(const struct archive_part *part, struct source **opened,
                                struct source **out, struct err *err);
