/* Where records are read from: a running broker, a database, an export or the fleet's log.
 * Every reading streams, in constant memory. */
#pragma once

#include "broker/audit/filter.h"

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
/* Makes *source begin with its archives: the files named, or without any, those that its records
 * name, as far as they are still there. */
MUST_USE bool source_add_archives(struct source **source, const json_t *paths, struct err *err);
/* Both kinds: the files named, and those that its records name for the records from `since` on. */
MUST_USE bool source_add_archives_since(struct source **source, const json_t *paths, int64_t since,
                                        struct err *err);
/* The file that the records name as the archive of `seq`, from malloc; NULL if they name none. */
MUST_USE bool source_name_archive(struct source *source, int64_t seq, char **out, struct err *err);
void source_drop(struct source **slot);

/* Visits the records that match, oldest first. Unless the filter is raw, lines that are not
 * records are left out, and make it fail with ERR_DAMAGED once the rest was visited. */
MUST_USE bool source_read(struct source *source, const struct filter *filter, record_visit *visit,
                          void *context, struct err *err);
/* The same, but only what no earlier call of this function has read. */
MUST_USE bool source_read_new(struct source *source, const struct filter *filter,
                              record_visit *visit, void *context, struct err *err);

/* One {"broker", "first", "last"} for each chain; only the fleet's log has several. An export
 * knows only `first`. */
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
/* Where an archive and the table both hold a record, only the table's is read. This fails with
 * ERR_DAMAGED if the archive's differ; *seq is then the first that both hold. */
MUST_USE bool source_check_overlap(struct source *source, int64_t *seq, struct err *err);

/* The rest is for the kinds of source. */

struct reading {
    const struct filter *filter;
    record_visit *visit;
    void *context;
    bool only_new;
    bool done; /* deliver no more */
    int64_t unreadable;
};

struct source_ops {
    /* Applies `broker`, `after` and `through`; may leave the other terms to reading_deliver. */
    bool (*read)(struct source *source, struct reading *reading, struct err *err);
    bool (*heads)(struct source *source, json_t **out, struct err *err);
    /* NULL for a source with no indexes. */
    bool (*check_derived)(struct source *source, const char *broker, int64_t *seq, struct err *err);
    void (*close)(struct source *source);
};

/* The first member of each kind's own struct. */
struct source {
    const struct source_ops *ops;
    bool is_export;    /* it is complete, so it must end in a checkpoint */
    bool is_fleet;     /* it holds several chains */
    bool from_windows; /* a BOM or a CR was removed */
};

MUST_USE bool reading_deliver(struct reading *reading, struct record *record, struct err *err);
