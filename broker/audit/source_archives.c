/* The search walks back from the log's first record. The record that names an archive comes later
 * in the chain, in the table or in any newer archive. */
#include "broker/audit/source_archives.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

struct search {
    struct archives *found;
    json_t *records; /* the `broker.archive` records that are known so far */
    bool follows_records;
};

static void part_drop(struct part *part)
{
    free(MOVE(part->path));
    source_drop(&part->pipe);
}

struct part *archives_part(const struct archives *archives, size_t index)
{
    struct part *all = (struct part *)archives->parts.data;

    return index < archives->parts.len / sizeof *all ? &all[index] : NULL;
}

void archives_drop(struct archives *archives)
{
    struct part *part;

    for (size_t i = 0; (part = archives_part(archives, i)); i++)
        part_drop(part);
    buf_drop(&archives->parts);
    json_decref(MOVE(archives->gaps));
}

bool part_open(const struct part *part, struct source **opened, struct source **out,
               struct err *err)
{
    if (!part->pipe && !source_open_export(part->path, opened, err))
        return false;
    *out = part->pipe ?: *opened;
    return true;
}

/* Takes over what `part` owns. */
static bool add_part(struct archives *found, struct part *part, struct err *err)
{
    if (!part->path || !buf_reserve(&found->parts, sizeof *part))
        return err_no_memory(err);
    buf_add(&found->parts, part, sizeof *part);
    *part = (struct part){0};
    return true;
}

static bool note_archive(void *context, struct record *record, struct err *err)
{
    return record->type != EVENT_BROKER_ARCHIVE || !record_json(record) ||
           json_array_append(context, record_json(record)) == 0 || err_no_memory(err);
}

struct naming {
    struct part *part;
    json_t *records;
};

static bool note_named(void *context, struct record *record, struct err *err)
{
    struct naming *naming = context;

    naming->part->first = naming->part->first ?: record->seq;
    naming->part->last = record->seq ?: naming->part->last;
    return note_archive(naming->records, record, err);
}

static bool is_regular(const char *path)
{
    struct stat info;

    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

static bool add_named(struct search *search, const char *path, struct err *err)
{
    AUTO(part) part = {.path = strdup(path), .is_named = true, .is_searched = true};

    if (!source_open_export(path, &part.pipe, err) ||
        !source_read(part.pipe, &(struct audit_query){.raw = true}, note_named,
                     &(struct naming){&part, search->records}, err))
        return false;
    if (!text_equal(path, "-") && is_regular(path))
        source_drop(&part.pipe);
    return add_part(search->found, &part, err);
}

/* Gaps are found newest first. `file` may be NULL. */
static bool add_gap(struct archives *found, int64_t first, int64_t through, const char *file,
                    const char *reason, bool is_damage, struct err *err)
{
    json_t *gap = json_array_get(found->gaps, 0);

    if (is_damage || json_get_bool(gap, "damaged") ||
        json_get_integer(gap, "first") != through + 1) {
        gap = json_pack("{s:I, s:I, s:[], s:o, s:o*}", "first", (json_int_t)first, "through",
                        (json_int_t)through, "files", "reason", json_text(reason), "damaged",
                        is_damage ? json_true() : NULL);
        if (json_array_insert_new(found->gaps, 0, gap) != 0)
            return err_no_memory(err);
    }
    (void)json_integer_set(json_object_get(gap, "first"), first);
    return !file || json_array_insert_new(json_object_get(gap, "files"), 0, json_text(file)) == 0 ||
           err_no_memory(err);
}

static bool holds(const json_t *record, int64_t seq)
{
    const int64_t first = json_get_integer(record, "first");

    return 1 <= first && first <= seq && seq <= json_get_integer(record, "through") &&
           text_starts(json_get_string(record, "file"), "/");
}

static bool names_file_from(const json_t *records, const char *file, int64_t first)
{
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);

        if (json_get_integer(record, "first") == first &&
            text_equal(json_get_string(record, "file"), file))
            return true;
    }
    return false;
}

/* Sets the ends of the record's file as they are. Fails if that archive cannot be read there. */
static bool look_at(const struct search *search, const json_t *record, struct part *part,
                    struct err *err)
{
    const char *file = json_get_string(record, "file");
    AUTO(source) *source = NULL;
    json_auto_t *heads = NULL;
    struct stat info;

    /* Opening a pipe would wait for its writer. */
    if (stat(file, &info) == 0 && !S_ISREG(info.st_mode))
        return err_set(err, ERR_NOT_FOUND, "", "%s is not a regular file", file);
    if (!source_open_export(file, &source, err) || !source_heads(source, &heads, err))
        return false;
    part->first = json_get_integer(json_array_get(heads, 0), "first");
    part->last = json_get_integer(json_array_get(heads, 0), "last");
    /* A job may write each archive under one name, and then move it away. */
    return part->first == json_get_integer(record, "first") ||
           !names_file_from(search->records, file, part->first) ||
           err_set(err, ERR_NOT_FOUND, "", "%s holds another archive of this log", file);
}

/* The record of an archive that holds `seq`, one that is in its place if there is any. Otherwise
 * *absent says why not. */
static const json_t *pick_record(const struct search *search, int64_t seq, struct part *part,
                                 struct err *absent)
{
    const json_t *picked = NULL;

    for (size_t i = json_array_size(search->records); i-- > 0;) {
        const json_t *record = json_array_get(search->records, i);

        if (!holds(record, seq))
            continue;
        picked = record;
        if (look_at(search, record, part, absent)) {
            *absent = (struct err){0};
            break;
        }
    }
    return picked;
}

/* Reads the newest part whose records are not known yet. False if there is none. */
static bool search_one_more(struct search *search)
{
    struct part *part;

    for (size_t i = 0; (part = archives_part(search->found, i)); i++) {
        AUTO(source) *file = NULL;
        struct err ignored; /* whoever reads the part meets it again */

        if (part->is_searched)
            continue;
        part->is_searched = true;
        (void)!(source_open_export(part->path, &file, &ignored) &&
                source_read(file, &(struct audit_query){.raw = true}, note_archive, search->records,
                            &ignored));
        return true;
    }
    return false;
}

/* The newest record before `seq` that some archive is known to end with, or 0. */
static int64_t known_end_before(const struct search *search, int64_t seq)
{
    int64_t end = 0;

    for (size_t i = 0; search->follows_records && i < json_array_size(search->records); i++) {
        int64_t through = json_get_integer(json_array_get(search->records, i), "through");

        end = through < seq ? MAX(end, through) : end;
    }
    return end;
}

/* Accounts for the records from *seq back, as far as one file goes but not to `floor`, and moves
 * *seq before them. */
static bool fill(struct search *search, int64_t floor, int64_t *seq, struct err *err)
{
    const int64_t last = *seq;
    const json_t *record = NULL;
    AUTO(part) part = {0};
    struct err absent;

    while (search->follows_records && !(record = pick_record(search, last, &part, &absent)) &&
           search_one_more(search))
        continue;
    if (!record) {
        *seq = MAX(floor, known_end_before(search, last));
        return add_gap(search->found, *seq + 1, last, NULL,
                       search->follows_records ? "no record that could be read says where they are"
                                               : "no file that was named holds them",
                       false, err);
    }
    int64_t first = json_get_integer(record, "first");
    const int64_t through = json_get_integer(record, "through");
    const char *file = json_get_string(record, "file");
    /* Older archives may have been joined into this one. */
    if (!absent.message[0] && part.first)
        first = MIN(first, part.first);
    *seq = MAX(floor, first - 1);
    if (absent.message[0])
        return add_gap(search->found, *seq + 1, last, file, absent.message, false, err);
    const bool is_whole = part.first == first && part.last == through;
    err_set(&absent, ERR_DAMAGED, "", "%s does not begin and end as it was written", file);
    part = (struct part){.path = strdup(file),
                         .first = *seq + 1,
                         .last = last,
                         .after = floor >= first ? floor : 0,
                         .through = last < through ? last : 0};
    return add_part(search->found, &part, err) &&
           (is_whole || add_gap(search->found, *seq + 1, last, file, absent.message, true, err));
}

/* Moves *seq before the named files that hold it, and gives the last record of those before. */
static int64_t pass_named(const struct archives *found, int64_t *seq)
{
    const struct part *part;
    int64_t floor = 0;

    /* They come first, newest first. */
    for (size_t i = 0; (part = archives_part(found, i)) && part->is_named; i++) {
        if (part->first && part->first <= *seq && *seq <= part->last)
            *seq = part->first - 1;
        else if (part->last < *seq)
            floor = MAX(floor, part->last);
    }
    return floor;
}

static int oldest_first(const void *left, const void *right)
{
    const struct part *a = left, *b = right;

    return (a->first > b->first) - (a->first < b->first);
}

static int newest_first(const void *left, const void *right)
{
    return -oldest_first(left, right);
}

static void sort_parts(struct archives *found, int (*order)(const void *, const void *))
{
    if (found->parts.len)
        qsort(found->parts.data, found->parts.len / sizeof(struct part), sizeof(struct part),
              order);
}

static bool read_known_records(struct source *live, json_t *records, struct err *err)
{
    json_auto_t *kept = NULL;

    return source_archives(live, &kept, err) &&
           (json_array_extend(records, kept) == 0 || err_no_memory(err)) &&
           source_read(live, &(struct audit_query){.raw = true}, note_archive, records, err);
}

bool archives_find(struct source *live, int64_t first, const json_t *paths, bool follows_records,
                   struct archives *out, struct err *err)
{
    AUTO(archives) found = {.gaps = json_array()};
    json_auto_t *records = json_array();
    struct search search = {&found, records, follows_records};

    if (!found.gaps || !records)
        return err_no_memory(err);
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!add_named(&search, json_string_value(json_array_get(paths, i)), err))
            return false;
    if (follows_records && first > 1 && !read_known_records(live, records, err))
        return false;
    sort_parts(&found, newest_first);
    for (int64_t seq = first - 1; seq > 0;) {
        int64_t floor = pass_named(&found, &seq);

        /* Whoever names the files decides where the chain begins. */
        if (!seq || (!floor && !follows_records))
            break;
        if (!fill(&search, floor, &seq, err))
            return false;
    }
    sort_parts(&found, oldest_first);
    *out = found;
    found = (struct archives){0};
    return true;
}
