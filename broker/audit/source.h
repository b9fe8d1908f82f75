/* Where records are read from: a running broker, a database, an export or the fleet's log.
 * Every reading streams, in constant memory. */
#pragma once

#include "broker/audit/query.h"

struct source;

/* The record and all that it points to last only for the call. */
typedef bool record_visit(void *context, struct record *record, struct err *err);

/* The broker on `socket` whenever it answers, otherwise `database`. Either may be NULL. */
MUST_USE bool source_open_local(const char *socket, const char *database, struct source **out,
                                struct err *err);
/* An export or an archive; "-" is standard input. */
MUST_USE bool source_open_export(const char *path, struct source **out, struct err *err);
MUST_USE bool source_open_fleet(const char *url, struct source **out, struct err *err);
/* A PostgreSQL URL, a database file or an export, whichever `place` is. */
MUST_USE bool source_open(const char *place, struct source **out, struct err *err);
/* Makes *source begin with its archives: the files named, and with `follows_records` all others
 * that are where its records say. Its `gaps` then say what is lacking. */
MUST_USE bool source_add_archives(struct source **source, const json_t *paths, bool follows_records,
                                  struct err *err);
void source_drop(struct source **slot);

/* Visits the records that match, oldest first. Unless the filter is raw, lines that are not
 * records are left out, and make it fail with ERR_DAMAGED once the rest was visited. */
MUST_USE bool source_read(struct source *source, const struct audit_query *filter,
                          record_visit *visit, void *context, struct err *err);
/* The same, but only what no earlier call of this function has read. */
MUST_USE bool source_read_new(struct source *source, const struct audit_query *filter,
                              record_visit *visit, void *context, struct err *err);

/* One {"broker", "first", "last"} for each chain; only the fleet's log has several. A store's is
 * as audit_head gives it. An export names no broker, and its `last` is 0 after a long record. */
MUST_USE bool source_heads(struct source *source, json_t **out, struct err *err);
/* The `first` of a source that has one chain. */
MUST_USE bool source_first(struct source *source, int64_t *out, struct err *err);
/* A value for a filter's `broker` for each chain: the fleet's ids, or just `only` if that is given;
 * for any other source one null. */
MUST_USE bool source_brokers(struct source *source, const char *only, json_t **out,
                             struct err *err);
/* The id of the newest task that has no parent; ERR_NOT_FOUND if there is none. */
MUST_USE bool source_last_task(struct source *source, const char *broker, char **out,
                               struct err *err);
/* As audit_check_derived. A source with no indexes passes. */
MUST_USE bool source_check_derived(struct source *source, const char *broker, int64_t *seq,
                                   struct err *err);
/* As audit_archives. Other sources than a store have none. */
MUST_USE bool source_archives(struct source *source, json_t **out, struct err *err);
/* As store_check_newest and store_check_rows. Other sources than a store pass. */
enum store_check { CHECK_NEWEST, CHECK_ROWS };
MUST_USE bool source_check_store(struct source *source, enum store_check check, struct err *err);
/* ERR_CONFLICT if records have left the table since its archives were looked for. */
MUST_USE bool source_check_unmoved(struct source *source, struct err *err);
/* The archive that record `seq` is read from, or NULL. */
const char *source_archive_of(const struct source *source, int64_t seq);
/* Where an archive and the table both hold a record, only the table's is read. This fails with
 * ERR_DAMAGED if the archive's differ; *seq is then the first that both hold. */
MUST_USE bool source_check_overlap(struct source *source, int64_t *seq, struct err *err);

/* The rest is for the kinds of source. */

struct reading {
    const struct audit_query *filter;
    record_visit *visit;
    void *context;
    bool only_new;
    bool done;    /* deliver no more */
    bool stopped; /* since the visitor said so */
    int64_t unreadable;
};

struct source_ops {
    /* Applies `broker`, `after` and `through`; may leave the other terms to reading_deliver. */
    bool (*read)(struct source *source, struct reading *reading, struct err *err);
    bool (*heads)(struct source *source, json_t **out, struct err *err);
    /* NULL for a source with no indexes. */
    bool (*check_derived)(struct source *source, const char *broker, int64_t *seq, struct err *err);
    void (*close)(struct source *source);
    /* These two are NULL for a source that is not a store. */
    bool (*archives)(struct source *source, json_t **out, struct err *err);
    bool (*check_store)(struct source *source, enum store_check check, struct err *err);
};

/* The first member of each kind's own struct. */
struct source {
    const struct source_ops *ops;
    bool is_export;    /* it is complete, so it must end in a checkpoint */
    bool is_fleet;     /* it holds several chains */
    bool from_windows; /* a BOM or a CR was removed */
    /* The records that its archives lack, oldest first: [{"first", "through", "files", "reason"}].
     * One with "damaged" is about a file that is read, but is not whole. May be NULL. */
    const json_t *gaps;
    bool lacks_only_gaps; /* all else since record 1 should be there */
};

MUST_USE bool reading_deliver(struct reading *reading, struct record *record, struct err *err);
