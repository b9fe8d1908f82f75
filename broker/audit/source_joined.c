#include "broker/audit/source_joined.h"

#include "broker/audit/source_export.h"

#include <sodium.h>
#include <string.h>
#include <sys/param.h>

/* NULL past the last. */
static const struct archive_part *part_at(const struct source *source, size_t index)
{
    const struct archives *archives = source->archives;

    return archives && index < archives->parts.count ? &archives->parts.at[index] : NULL;
}

static bool read_part(struct source *source, const struct archive_part *part,
                      struct source_reading *reading, struct err *err)
{
    AUTO(source) *opened = NULL;

    if (!part->pipe && !source_open_export(part->path, &opened, err))
        return false;
    struct source *file = part->pipe ?: opened;
    if (!file->ops->read(file, reading, err))
        return false;
    source->from_windows |= file->from_windows;
    return true;
}

/* The earlier of two ends, where 0 is none. */
static int64_t earlier(int64_t a, int64_t b)
{
    return a && b ? MIN(a, b) : MAX(a, b);
}

static bool read_archive(struct source *source, const struct archive_part *part, int64_t live_first,
                         struct source_reading *reading, struct err *err)
{
    struct audit_query filter = *reading->filter;
    struct source_reading inner = {&filter, reading->visit, reading->context};

    /* While archived records are being removed, both hold some. Queries see the table's copy, so
     * that is the one to read. */
    filter.through = earlier(earlier(filter.through, part->through), MAX(live_first - 1, 0));
    filter.after = MAX(filter.after, part->after);
    if (!read_part(source, part, &inner, err))
        return false;
    reading->unreadable += inner.unreadable;
    reading->done = inner.stopped || (inner.done && filter.through == reading->filter->through);
    return true;
}

bool source_read_archives(struct source *source, struct source_reading *reading, struct err *err)
{
    struct chain_head live = {0};
    const struct archive_part *part;

    if (reading->only_new && source->archives->are_read)
        return true;
    if (!source->is_export && !source->ops->head(source, &live, err))
        return false;
    const bool wanted = !live.first || reading->filter->after + 1 < live.first;
    for (size_t i = 0; wanted && !reading->done && (part = part_at(source, i)); i++)
        if ((part->is_named || part->last > reading->filter->after) &&
            !read_archive(source, part, live.first, reading, err))
            return false;
    source->archives->are_read |= reading->only_new;
    return true;
}

const char *source_archive_of(const struct source *source, int64_t seq)
{
    const struct archive_part *part;

    for (size_t i = 0; (part = part_at(source, i)) && seq < source->archives->live_first; i++)
        if (part->first <= seq && seq <= part->last)
            return part->path;
    return NULL;
}

bool source_check_unmoved(struct source *source, struct err *err)
{
    struct chain_head live;

    if (!source->archives)
        return true;
    return source->ops->head(source, &live, err) &&
           (live.first == source->archives->live_first ||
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

    crypto_hash_sha256_init(&file.state);
    crypto_hash_sha256_init(&table.state);
    if (!read_part(live, part, &(struct source_reading){&range, add_overlap, &file}, err))
        return false;
    if (!file.count)
        return true;
    range.after = file.first - 1;
    range.through = range.after + file.count;
    if (!live->ops->read(live, &(struct source_reading){&range, add_overlap, &table}, err))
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
    const struct archive_part *part;
    struct chain_head live;

    if (!source->archives || source->is_export)
        return true;
    if (!source->ops->head(source, &live, err))
        return false;
    /* With an empty table, the archives were read whole. */
    for (size_t i = 0; live.first && (part = part_at(source, i)); i++)
        if ((part->is_named || part->last + 1 >= live.first) &&
            !check_overlap(source, live.first, part, seq, err))
            return false;
    return true;
}
