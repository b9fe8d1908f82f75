/* Which files hold the records that come before a log, and which records none of them holds. */
#pragma once

#include "broker/audit/source.h"

/* One file's share of the chain. */
struct part {
    char *path;          /* opened only while it is read, so that many need one descriptor */
    struct source *pipe; /* kept open instead, since it cannot be opened again */
    int64_t first, last;
    int64_t after, through; /* leave out what another part has; 0 for no limit */
    bool is_named;          /* by the user, and not by a record */
    bool is_searched;       /* for the records of other archives */
};

struct archives {
    struct buf parts; /* of struct part, oldest first */
    json_t *gaps;     /* as struct source has them */
};

/* For the records before `first`, where `live` begins. Takes the files in `paths`. With
 * `follows_records`, it looks for the others where the records say. */
MUST_USE bool archives_find(struct source *live, int64_t first, const json_t *paths,
                            bool follows_records, struct archives *out, struct err *err);
void archives_drop(struct archives *archives);
/* NULL past the last. */
struct part *archives_part(const struct archives *archives, size_t index);

/* The part as a source, which is borrowed from it or from *opened. */
MUST_USE bool part_open(const struct part *part, struct source **opened, struct source **out,
                        struct err *err);
