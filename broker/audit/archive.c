#include "broker/audit/archive.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/audit/source_export.h"
#include "broker/audit/verifier.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { ARCHIVE_WRITE_STEP = 256 << 10 };

struct archive_end {
    const struct audit_query *limit;
    int64_t seq;
};

/* It stops at the first checkpoint that is too new: later ones look older only if the clock was set
 * back. */
static bool note_seq(void *context, struct record *record, UNUSED struct err *err)
{
    struct archive_end *end = context;

    record->stop = audit_query_is_after(end->limit, record);
    if (!record->stop)
        end->seq = record->seq;
    return true;
}

bool archive_find_end(struct source *live, const struct audit_query *limit, int64_t *seq,
                      struct err *err)
{
    const struct audit_query checkpoints = {.event = "checkpoint", .through = limit->through};
    struct archive_end end = {limit};

    if (!source_read(live, &checkpoints, note_seq, &end, err))
        return false;
    *seq = end.seq;
    return *seq || err_set(err, ERR_NOT_FOUND, "give a later limit",
                           "nothing to archive: the live log has no checkpoint that old");
}

static bool write_record(void *file, struct record *record, struct err *err)
{
    return (fwrite(record->bytes.at, 1, record->bytes.left, file) == record->bytes.left &&
            fputc('\n', file) != EOF) ||
           err_errno(err, "cannot write");
}

/* What a file holds, from reading it. */
struct archive_contents {
    crypto_hash_sha256_state state;
    struct hash_text sha256, last_hash;
    int64_t first, last;
    struct verifier *verifier; /* may be NULL */
};

static bool read_back(void *context, struct record *record, UNUSED struct err *err)
{
    struct archive_contents *contents = context;

    crypto_hash_sha256_update(&contents->state, record->bytes.at, record->bytes.left);
    crypto_hash_sha256_update(&contents->state, (const uint8_t *)"\n", 1);
    contents->first = contents->first ?: record->seq;
    contents->last = record->seq;
    if (record->type == EVENT_CHECKPOINT)
        contents->last_hash = record_hash(record);
    if (contents->verifier)
        verifier_add(contents->verifier, record);
    return true;
}

static bool read_file(const char *path, struct archive_contents *contents, struct err *err)
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    crypto_hash_sha256_init(&contents->state);
    if (!export_read_lines(path, read_back, contents, err))
        return false;
    crypto_hash_sha256_final(&contents->state, hash);
    sodium_bin2hex(contents->sha256.text, sizeof contents->sha256.text, hash, sizeof hash);
    return true;
}

static bool verify_file(struct source *live, int64_t through, const char *path,
                        struct archive_contents *contents, struct err *err)
{
    struct trust none = {0};
    AUTO(verifier) *verifier = verifier_new((struct verifier_terms){&none});

    contents->verifier = verifier;
    if (!read_file(path, contents, err) ||
        !source_read(live, &(struct audit_query){.after = through, .raw = true}, verifier_visit,
                     verifier, err))
        return false;
    struct finding finding = verifier_finish(verifier, false);
    if (!finding_check(&finding, err))
        return err_prefix(err, "nothing was archived, since the log is damaged");
    return contents->last == through ||
           err_set(err, ERR_DAMAGED, "check the disk", "%s did not read back whole", path);
}

static bool fill(struct source *live, int64_t through, FILE *file, struct err *err)
{
    if (!source_read(live, &(struct audit_query){.through = through, .raw = true}, write_record,
                     file, err))
        return false;
    if (fflush(file) != 0)
        return err_errno(err, "cannot write");
    if (fsync(fileno(file)) < 0)
        return err_errno(err, "cannot sync");
    /* So that what is verified comes from the disk. */
    (void)posix_fadvise(fileno(file), 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

static bool exists(const char *path, struct err *err)
{
    return err_set(err, ERR_CONFLICT, "name a new file; an archive is never overwritten",
                   "%s exists already", path);
}

/* Not every file system can rename without replacing, and not every one has links. */
static bool publish(const char *draft, const char *path, struct err *err)
{
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0 || link(draft, path) == 0)
        return true;
    return errno == EEXIST ? exists(path, err) : err_errno(err, "cannot create %s", path);
}

bool archive_write(struct source *live, int64_t through, const char *path, json_t **out,
                   struct err *err)
{
    AUTO_FREE char *draft = text_format("%s.partial-XXXXXX", path);
    struct archive_contents contents = {0};

    if (access(path, F_OK) == 0)
        return exists(path, err);
    const int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return err_errno(err, "cannot create %s", path);
    FILE *file = allocated(fdopen(fd, "w"));
    AUTO_FREE char *pending = xmalloc(ARCHIVE_WRITE_STEP);
    setbuffer(file, pending, ARCHIVE_WRITE_STEP);
    bool ok = (fill(live, through, file, err) || err_prefix(err, "%s", path)) &&
              verify_file(live, through, draft, &contents, err) && publish(draft, path, err);
    (void)fclose(file);
    (void)unlink(draft);
    if (!ok || !file_sync(path, err))
        return false;
    AUTO_FREE char *absolute = realpath(path, NULL);
    if (!absolute)
        return err_errno(err, "cannot find %s", path);
    *out = json_pack("{s:o, s:s, s:I, s:I, s:s}", "file", json_text(absolute), "sha256",
                     contents.sha256.text, "first", (json_int_t)contents.first, "through",
                     (json_int_t)through, "last_hash", contents.last_hash.text);
    return true;
}

static bool note_newest(void *context, struct record *record, UNUSED struct err *err)
{
    json_t **newest = context;

    json_decref(*newest);
    *newest = json_incref(record_json(record));
    return true;
}

bool archive_find_unfinished(struct source *live, int64_t *seq, struct err *err)
{
    json_auto_t *newest = NULL;
    struct chain_head head;
    struct archive_contents contents = {0};
    struct err unreadable;

    if (!source_head(live, &head, err) ||
        !source_read(live, &(struct audit_query){.event = "broker.archive"}, note_newest, &newest,
                     err))
        return false;
    const char *path = json_get_string(newest, "file");
    bool unfinished = path && json_get_integer(newest, "through") >= head.first &&
                      read_file(path, &contents, &unreadable) &&
                      text_equal(contents.sha256.text, json_get_string(newest, "sha256"));
    *seq = unfinished ? json_get_integer(newest, "seq") : 0;
    return true;
}
