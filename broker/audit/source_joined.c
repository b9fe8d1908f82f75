#include "broker/audit/source_joined.h"

#include "broker/audit/source_archives.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct joined {
    struct source source;
    struct archives archives;
    struct source *newest;
    int64_t newest_first; /* when the archives were looked for */
    bool archives_read;   /* by source_read_new */
};

/* NULL past the last. */
static const struct archive_part *part_at(const struct joined *joined, size_t index)
{
    return index < joined->archives.parts.count ? &joined->archives.parts.at[index] : NULL;
}

/* The earlier of two ends, where 0 is none. */
static int64_t earlier(int64_t a, int64_t b)
{
    return a && b ? MIN(a, b) : MAX(a, b);
}

static bool read_archive(struct joined *joined, const struct archive_part *part, int64_t live_first,
                         struct source_reading *reading, struct err *err)
{
    struct audit_query filter = *reading->filter;
    struct source_reading inner = {&filter, reading->visit, reading->context};
    AUTO(source) *opened = NULL;
    struct source *archive;

    /* While archived records are being removed, both hold some. Queries see the table's copy, so
     * that is the one to read. */
    filter.through = earlier(earlier(filter.through, part->through), MAX(live_first - 1, 0));
    filter.after = MAX(filter.after, part->after);
    if (!archive_part_open(part, &opened, &archive, err) ||
        !archive->ops->read(archive, &inner, err))
        return false;
    joined->source.from_windows |= archive->from_windows;
    reading->unreadable += inner.unreadable;
    reading->done = inner.stopped || (inner.done && filter.through == reading->filter->through);
    return true;
}

static bool joined_read(struct source *source, struct source_reading *reading, struct err *err)
{
    struct joined *joined = (struct joined *)source;
    bool wanted = !(reading->only_new && joined->archives_read);
    struct chain_head live = {0};
    const struct archive_part *part;

    if (wanted && !source->is_export && !source_head(joined->newest, &live, err))
        return false;
    wanted &= !live.first || reading->filter->after + 1 < live.first;
    for (size_t i = 0; wanted && !reading->done && (part = part_at(joined, i)); i++)
        if ((part->is_named || part->last > reading->filter->after) &&
            !read_archive(joined, part, live.first, reading, err))
            return false;
    joined->archives_read |= reading->only_new;
    bool ok = reading->done || joined->newest->ops->read(joined->newest, reading, err);
    source->from_windows |= joined->newest->from_windows;
    return ok;
}

static bool joined_head(struct source *source, struct chain_head *out, struct err *err)
{
    struct joined *joined = (struct joined *)source;

    if (!source_head(joined->newest, out, err))
        return false;
    if (part_at(joined, 0))
        out->first = part_at(joined, 0)->first;
    return true;
}

static bool joined_check_derived(struct source *source, const char *broker, int64_t *seq,
                                 struct err *err)
{
    return source_check_derived(((struct joined *)source)->newest, broker, seq, err);
}

static bool joined_check_store(struct source *source, enum store_check check, struct err *err)
{
    return source_check_store(((struct joined *)source)->newest, check, err);
}

static void joined_close(struct source *source)
{
    struct joined *joined = (struct joined *)source;

    archives_drop(&joined->archives);
    source_drop(&joined->newest);
}

const char *source_archive_of(const struct source *source, int64_t seq)
{
    const struct joined *joined = (const struct joined *)source;
    const struct archive_part *part;

    if (source->ops->read != joined_read || seq >= joined->newest_first)
        return NULL;
    for (size_t i = 0; (part = part_at(joined, i)); i++)
        if (part->first <= seq && seq <= part->last)
            return part->path;
    return NULL;
}

bool source_check_unmoved(struct source *source, struct err *err)
{
    struct joined *joined = (struct joined *)source;
    struct chain_head live;

    if (source->ops->read != joined_read)
        return true;
    return source_head(joined->newest, &live, err) &&
           (live.first == joined->newest_first ||
            err_set(err, ERR_CONFLICT, "run it again once `chit audit archive` has finished",
                    "records were archived while the log was read, so some may be missing"));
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

static bool check_overlap(struct source *live, int64_t live_first, const struct archive_part *part,
                          int64_t *seq, struct err *err)
{
    struct overlap file = {.from = live_first}, table = {0};
    uint8_t hashes[2][crypto_hash_sha256_BYTES];
    struct audit_query range = {.raw = true};
    AUTO(source) *opened = NULL;
    struct source *archive;

    crypto_hash_sha256_init(&file.state);
    crypto_hash_sha256_init(&table.state);
    if (!archive_part_open(part, &opened, &archive, err) ||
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
                   "at this record or later, %s differs from the database", part->path);
}

bool source_check_overlap(struct source *source, int64_t *seq, struct err *err)
{
    struct joined *joined = (struct joined *)source;
    struct chain_head live;

    if (source->ops->read != joined_read || source->is_export)
        return true;
    if (!source_head(joined->newest, &live, err))
        return false;
    /* With an empty table, the archives were read whole. */
    const struct archive_part *part;
    for (size_t i = 0; live.first && (part = part_at(joined, i)); i++)
        if ((part->is_named || part->last + 1 >= live.first) &&
            !check_overlap(joined->newest, live.first, part, seq, err))
            return false;
    return true;
}

bool source_add_archives(struct source **source, const json_t *paths, bool follows_records,
                         struct err *err)
{
    static const struct source_ops ops = {joined_read,  joined_head, joined_check_derived,
                                          joined_close, NULL,        joined_check_store};

    if ((*source)->is_fleet)
        return !json_array_size(paths) ||
               err_set(err, ERR_USAGE, "leave them out", "the fleet's log has no archives");
    /* An export comes from elsewhere, so the paths in it mean nothing here. */
    follows_records &= !(*source)->is_export;
    if (!follows_records && !json_array_size(paths))
        return true;
    struct joined *joined = NEW(joined);
    joined->source = (struct source){&ops, .is_export = (*source)->is_export};
    AUTO(source) *whole = &joined->source;
    struct chain_head live;
    if (!source_head(*source, &live, err) ||
        !archives_find(*source, live.first, paths, follows_records, &joined->archives, err))
        return false;
    joined->newest_first = live.first;
    whole->gaps = joined->archives.gaps;
    whole->lacks_only_gaps = follows_records;
    joined->newest = *source;
    *source = MOVE(whole);
    return true;
}
