/* Archives and what follows them, read as one chain. */
#include "broker/audit/source.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ARCHIVES_MAX = 4096 };

struct part {
    char *path; /* opened only while it is read, so that many archives need one descriptor */
    int64_t first;
    bool was_found; /* through a record, and not named by the user */
};

struct joined {
    struct source source;
    struct part parts[ARCHIVES_MAX]; /* oldest first */
    size_t count;
    struct source *newest;
    bool archives_read; /* by source_read_new */
};

static bool read_archive(struct joined *joined, const struct part *part, int64_t live_first,
                         struct reading *reading, struct err *err)
{
    struct filter filter = *reading->filter;
    struct reading inner = {&filter, reading->visit, reading->context};
    AUTO(source) *archive = NULL;

    /* While archived records are being removed, both hold some. Queries see the table's copy, so
     * that is the one to read. */
    if (live_first > 1 && (!filter.through || filter.through >= live_first))
        filter.through = live_first - 1;
    if (!source_open_export(part->path, &archive, err) || !archive->ops->read(archive, &inner, err))
        return false;
    joined->source.from_windows |= archive->from_windows;
    reading->unreadable += inner.unreadable;
    reading->done = inner.done && filter.through == reading->filter->through;
    return true;
}

static bool joined_read(struct source *source, struct reading *reading, struct err *err)
{
    struct joined *joined = (struct joined *)source;
    bool wanted = !(reading->only_new && joined->archives_read);
    int64_t live_first = 0;

    if (wanted && !source->is_export && !source_first(joined->newest, &live_first, err))
        return false;
    wanted &= !live_first || reading->filter->after + 1 < live_first;
    for (size_t i = 0; wanted && i < joined->count && !reading->done; i++)
        if (!read_archive(joined, &joined->parts[i], live_first, reading, err))
            return false;
    joined->archives_read |= reading->only_new;
    bool ok = reading->done || joined->newest->ops->read(joined->newest, reading, err);
    source->from_windows |= joined->newest->from_windows;
    return ok;
}

static bool joined_heads(struct source *source, json_t **out, struct err *err)
{
    struct joined *joined = (struct joined *)source;

    if (!source_heads(joined->newest, out, err))
        return false;
    json_integer_set(json_object_get(json_array_get(*out, 0), "first"), joined->parts[0].first);
    return true;
}

static bool joined_check_derived(struct source *source, const char *broker, int64_t *seq,
                                 struct err *err)
{
    return source_check_derived(((struct joined *)source)->newest, broker, seq, err);
}

static void joined_close(struct source *source)
{
    struct joined *joined = (struct joined *)source;

    for (size_t i = 0; i < joined->count; i++)
        free(joined->parts[i].path);
    source_drop(&joined->newest);
}

static bool add_part(struct joined *joined, const char *path, bool was_found, struct err *err)
{
    AUTO(source) *archive = NULL;
    struct part part = {.was_found = was_found};
    size_t at = joined->count;

    if (at == ARCHIVES_MAX)
        return err_set(err, ERR_LIMIT, "join the older ones into one file with cat",
                       "more than %d archives", ARCHIVES_MAX);
    if (!source_open_export(path, &archive, err) || !source_first(archive, &part.first, err))
        return false;
    /* One that was both found and named is read once. */
    for (size_t i = 0; i < joined->count; i++)
        if (joined->parts[i].was_found && joined->parts[i].first == part.first)
            return true;
    part.path = strdup(path);
    if (!part.path)
        return err_no_memory(err);
    for (; at && joined->parts[at - 1].first > part.first; at--)
        joined->parts[at] = joined->parts[at - 1];
    joined->parts[at] = part;
    joined->count++;
    return true;
}

static bool note_archive(void *context, struct record *record, struct err *err)
{
    return !record_is(record, "broker.archive") || !record_json(record) ||
           json_array_append(context, record->json) == 0 || err_no_memory(err);
}

/* The `file` of the newest `broker.archive` record that holds `seq`. */
static const char *archive_holding(const json_t *records, int64_t seq, bool only_readable)
{
    for (size_t i = json_array_size(records); i-- > 0;) {
        const json_t *record = json_array_get(records, i);
        const char *path = json_get_string(record, "file");

        if (json_get_integer(record, "first") <= seq &&
            seq <= json_get_integer(record, "through") && path &&
            (!only_readable || access(path, R_OK) == 0))
            return path;
    }
    return NULL;
}

bool source_name_archive(struct source *source, int64_t seq, char **out, struct err *err)
{
    json_auto_t *records = json_array();

    if (!source_read(source, &(struct filter){.after = seq, .raw = true}, note_archive, records,
                     err))
        return false;
    const char *path = archive_holding(records, seq, false);
    *out = path ? strdup(path) : NULL;
    return *out || !path || err_no_memory(err);
}

/* Walks back from the live table: the record that names an archive may itself be archived. */
static bool find_parts(struct joined *joined, struct source *live, int64_t since, struct err *err)
{
    const struct filter all = {.raw = true};
    json_auto_t *records = json_array();
    int64_t first = 0;

    if (!source_first(live, &first, err) ||
        (first > since && !source_read(live, &all, note_archive, records, err)))
        return false;
    for (const char *path; (path = archive_holding(records, first - 1, true));) {
        AUTO(source) *archive = NULL;

        if (!add_part(joined, path, true, err))
            return false;
        if (joined->parts[0].first >= first || joined->parts[0].first <= since)
            break;
        first = joined->parts[0].first;
        if (!archive_holding(records, first - 1, true) &&
            !(source_open_export(path, &archive, err) &&
              source_read(archive, &all, note_archive, records, err)))
            return false;
    }
    return true;
}

/* The lines from the first record at or past `from`. */
struct overlap {
    int64_t from, first, count;
    crypto_hash_sha256_state state;
};

static bool add_overlap(void *context, struct record *record, struct err *err)
{
    struct overlap *overlap = context;

    (void)err;
    if (!overlap->count && overlap->from > 1 && record->seq < overlap->from)
        return true;
    if (overlap->count++ == 0)
        overlap->first = record->seq ?: 1;
    crypto_hash_sha256_update(&overlap->state, record->bytes.at, record->bytes.left);
    crypto_hash_sha256_update(&overlap->state, (const uint8_t *)"\n", 1);
    return true;
}

static bool check_overlap(struct source *live, int64_t live_first, const char *path, int64_t *seq,
                          struct err *err)
{
    struct overlap file = {.from = live_first}, table = {0};
    uint8_t hashes[2][crypto_hash_sha256_BYTES];
    struct filter range = {.raw = true};
    AUTO(source) *archive = NULL;

    crypto_hash_sha256_init(&file.state);
    crypto_hash_sha256_init(&table.state);
    if (!source_open_export(path, &archive, err) ||
        !source_read(archive, &range, add_overlap, &file, err))
        return false;
    if (!file.count)
        return true;
    range.after = file.first - 1;
    range.through = range.after + file.count;
    if (!source_read(live, &range, add_overlap, &table, err))
        return false;
    crypto_hash_sha256_final(&file.state, hashes[0]);
    crypto_hash_sha256_final(&table.state, hashes[1]);
    *seq = file.first;
    return memcmp(hashes[0], hashes[1], sizeof hashes[0]) == 0 ||
           err_set(err, ERR_DAMAGED, "verify the file by itself",
                   "at this record or later, %s differs from the database", path);
}

bool source_check_overlap(struct source *source, int64_t *seq, struct err *err)
{
    struct joined *joined = (struct joined *)source;
    int64_t live_first = 0;

    if (source->ops->read != joined_read || source->is_export)
        return true;
    if (!source_first(joined->newest, &live_first, err))
        return false;
    /* With an empty table, the archives were read whole. */
    for (size_t i = 0; live_first && i < joined->count; i++)
        if (!check_overlap(joined->newest, live_first, joined->parts[i].path, seq, err))
            return false;
    return true;
}

bool source_add_archives_since(struct source **source, const json_t *paths, int64_t since,
                               struct err *err)
{
    static const struct source_ops ops = {joined_read, joined_heads, joined_check_derived,
                                          joined_close};

    if ((*source)->is_fleet)
        return !json_array_size(paths) ||
               err_set(err, ERR_USAGE, "leave them out", "the fleet's log has no archives");
    struct joined *joined = calloc(1, sizeof *joined);
    if (!joined)
        return err_no_memory(err);
    joined->source = (struct source){&ops, .is_export = (*source)->is_export};
    AUTO(source) *whole = &joined->source;
    /* An export comes from elsewhere, so the paths in it mean nothing here. */
    if (since != INT64_MAX && !whole->is_export && !find_parts(joined, *source, since, err))
        return false;
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!add_part(joined, json_string_value(json_array_get(paths, i)), false, err))
            return false;
    if (joined->count) {
        joined->newest = *source;
        *source = MOVE(whole);
    }
    return true;
}

bool source_add_archives(struct source **source, const json_t *paths, struct err *err)
{
    return source_add_archives_since(source, paths, json_array_size(paths) ? INT64_MAX : 1, err);
}
