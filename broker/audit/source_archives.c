/* The search walks back from the log's first record. The record that names an archive comes later
 * in the chain, in the table or in any newer archive. */
#include "broker/audit/source_archives.h"

#include "base/text.h"
#include "broker/audit/source_export.h"

#include <sys/param.h>
#include <sys/stat.h>

/* What a `broker.archive` record says. */
struct archive_entry {
    int64_t first, through;
    const char *file;
};

struct archive_search {
    struct archives *found;
    struct gap_list *gaps;
    ARRAY(struct archive_entry) notes; /* of the records that are known so far */
};

static void archive_search_drop(struct archive_search *search)
{
    free(search->notes.at);
}

static void add_note(struct archive_search *search, const json_t *record)
{
    ARRAY_ADD(&search->notes,
              {json_get_integer(record, "first"), json_get_integer(record, "through"),
               arena_text(&search->found->arena, json_get_string(record, "file"))});
}

static bool note_archive(void *search, struct record *record, UNUSED struct err *err)
{
    if (record->type == EVENT_BROKER_ARCHIVE)
        add_note(search, record_json(record));
    return true;
}

/* For the records of the part that was added last. */
static bool note_named(void *context, struct record *record, struct err *err)
{
    struct archive_search *search = context;
    struct archive_part *part = &search->found->parts.at[search->found->parts.count - 1];

    part->first = part->first ?: record->seq;
    part->last = record->seq ?: part->last;
    return note_archive(search, record, err);
}

static bool add_named(struct archive_search *search, const char *path, struct err *err)
{
    struct archives *found = search->found;
    struct stat info;

    ARRAY_ADD(&found->parts,
              {arena_text(&found->arena, path), .is_named = true, .is_searched = true});
    struct archive_part *part = &found->parts.at[found->parts.count - 1];
    if (!source_open_export(part->path, &part->pipe, err) ||
        !source_read(part->pipe, &(struct audit_query){.raw = true}, note_named, search, err))
        return false;
    if (!text_equal(path, "-") && stat(path, &info) == 0 && S_ISREG(info.st_mode))
        source_drop(&part->pipe);
    return true;
}

/* Gaps are found newest first, so each goes in front. Those that touch are joined. `file` may be
 * NULL. */
static void add_gap(struct archive_search *search, struct gap gap, const char *file)
{
    struct gap_list *gaps = search->gaps;
    struct gap *newer = gaps->at;

    if (newer && !newer->is_damaged && !gap.is_damaged && newer->first == gap.through + 1) {
        newer->first = gap.first;
        gap.files = newer->files;
    } else {
        gap.files = json_array();
        gap.reason = arena_text(&search->found->arena, gap.reason);
        ARRAY_ADD(gaps, gap);
        memmove(gaps->at + 1, gaps->at, (gaps->count - 1) * sizeof gap);
        gaps->at[0] = gap;
    }
    if (file)
        (void)json_array_insert_new(gap.files, 0, json_text(file));
}

static bool names_file_from(const struct archive_search *search, const char *file, int64_t first)
{
    for (size_t i = 0; i < search->notes.count; i++)
        if (search->notes.at[i].first == first && text_equal(search->notes.at[i].file, file))
            return true;
    return false;
}

/* Gives the ends of the note's file as they are. Fails if that archive cannot be read there. */
static bool look_at(const struct archive_search *search, const struct archive_entry *note,
                    struct chain_head *ends, struct err *err)
{
    AUTO(source) *source = NULL;
    struct stat info;

    /* Opening a pipe would wait for its writer. */
    if (stat(note->file, &info) == 0 && !S_ISREG(info.st_mode))
        return err_set(err, ERR_NOT_FOUND, "", "%s is not a regular file", note->file);
    if (!source_open_export(note->file, &source, err) || !source_head(source, ends, err))
        return false;
    /* A job may write each archive under one name, and then move it away. */
    return ends->first == note->first || !names_file_from(search, note->file, ends->first) ||
           err_set(err, ERR_NOT_FOUND, "", "%s holds another archive of this log", note->file);
}

/* The note of an archive that holds `seq`, one that is in its place if there is any. Otherwise
 * *absent says why not. */
static const struct archive_entry *pick_note(const struct archive_search *search, int64_t seq,
                                             struct chain_head *ends, struct err *absent)
{
    const struct archive_entry *picked = NULL;

    for (size_t i = search->notes.count; i-- > 0;) {
        const struct archive_entry *note = &search->notes.at[i];

        if (note->first < 1 || seq < note->first || note->through < seq ||
            !text_starts(note->file, "/"))
            continue;
        picked = note;
        if (look_at(search, note, ends, absent)) {
            *absent = (struct err){0};
            break;
        }
    }
    return picked;
}

/* Reads the newest part whose records are not known yet. False if there is none. */
static bool search_one_more(struct archive_search *search)
{
    for (size_t i = 0; i < search->found->parts.count; i++) {
        struct archive_part *part = &search->found->parts.at[i];

        if (part->is_searched)
            continue;
        part->is_searched = true;
        /* Whoever reads the part meets its fault again. */
        (void)!export_read_lines(part->path, note_archive, search, IGNORE_ERR);
        return true;
    }
    return false;
}

/* The newest record before `seq` that some archive is known to end with, or 0. */
static int64_t known_end_before(const struct archive_search *search, int64_t seq)
{
    int64_t end = 0;

    for (size_t i = 0; search->found->follows_records && i < search->notes.count; i++)
        if (search->notes.at[i].through < seq)
            end = MAX(end, search->notes.at[i].through);
    return end;
}

/* Accounts for the records from *seq back, as far as one file goes but not to `floor`, and moves
 * *seq before them. */
static void fill(struct archive_search *search, int64_t floor, int64_t *seq)
{
    struct archives *found = search->found;
    const struct archive_entry *note = NULL;
    const int64_t last = *seq;
    struct chain_head ends;
    struct err absent;

    while (search->found->follows_records && !(note = pick_note(search, last, &ends, &absent)) &&
           search_one_more(search))
        continue;
    if (!note) {
        const char *reason = search->found->follows_records
                                 ? "no record that could be read says where they are"
                                 : "no file that was named holds them";

        *seq = MAX(floor, known_end_before(search, last));
        add_gap(search, (struct gap){*seq + 1, last, reason}, NULL);
        return;
    }
    /* Older archives may have been joined into this one. */
    const int64_t first =
        !absent.message[0] && ends.first ? MIN(note->first, ends.first) : note->first;
    *seq = MAX(floor, first - 1);
    if (absent.message[0]) {
        add_gap(search, (struct gap){*seq + 1, last, absent.message}, note->file);
        return;
    }
    ARRAY_ADD(&found->parts, {.path = note->file,
                              .first = *seq + 1,
                              .last = last,
                              .after = floor >= first ? floor : 0,
                              .through = last < note->through ? last : 0});
    if (ends.first == first && ends.last == note->through)
        return;
    err_set(&absent, ERR_DAMAGED, "", "%s does not begin and end as it was written", note->file);
    add_gap(search, (struct gap){*seq + 1, last, absent.message, .is_damaged = true}, note->file);
}

/* Moves *seq before the named files that hold it, and gives the last record of those before. */
static int64_t pass_named(const struct archives *found, int64_t *seq)
{
    int64_t floor = 0;

    /* The named files stand before the other parts, newest first. */
    for (size_t i = 0; i < found->parts.count && found->parts.at[i].is_named; i++) {
        const struct archive_part *part = &found->parts.at[i];

        if (part->first && part->first <= *seq && *seq <= part->last)
            *seq = part->first - 1;
        else if (part->last < *seq)
            floor = MAX(floor, part->last);
    }
    return floor;
}

static int oldest_first(const void *left, const void *right)
{
    const struct archive_part *a = left, *b = right;

    return (a->first > b->first) - (a->first < b->first);
}

static int newest_first(const void *left, const void *right)
{
    return -oldest_first(left, right);
}

static void sort_parts(struct archives *found, int (*order)(const void *, const void *))
{
    if (found->parts.count)
        qsort(found->parts.at, found->parts.count, sizeof *found->parts.at, order);
}

static bool read_known_records(struct source *live, struct archive_search *search, struct err *err)
{
    json_auto_t *kept = NULL;

    if (live->ops->archives && !live->ops->archives(live, &kept, err))
        return false;
    for (size_t i = 0; i < json_array_size(kept); i++)
        add_note(search, json_array_get(kept, i));
    return source_read(live, &(struct audit_query){.raw = true}, note_archive, search, err);
}

bool source_add_archives(struct source *source, const json_t *paths, bool follows_records,
                         struct err *err)
{
    struct archives *found = &source->archives;
    AUTO(archive_search) search = {found, &source->gaps};
    struct chain_head head;

    if (source->is_fleet)
        return !json_array_size(paths) ||
               err_set(err, ERR_USAGE, "leave them out", "the fleet's log has no archives");
    /* An export comes from elsewhere, so the paths in it mean nothing here. */
    found->follows_records = follows_records && !source->is_export;
    if (!found->follows_records && !json_array_size(paths))
        return true;
    if (!source_head(source, &head, err))
        return false;
    found->live_first = head.first;
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!add_named(&search, json_string_value(json_array_get(paths, i)), err))
            return false;
    if (found->follows_records && head.first > 1 && !read_known_records(source, &search, err))
        return false;
    sort_parts(found, newest_first);
    for (int64_t seq = head.first - 1; seq > 0;) {
        int64_t floor = pass_named(found, &seq);

        /* Whoever names the files decides where the chain begins. */
        if (!seq || (!floor && !found->follows_records))
            break;
        fill(&search, floor, &seq);
    }
    sort_parts(found, oldest_first);
    found->are_joined = true;
    return true;
}
