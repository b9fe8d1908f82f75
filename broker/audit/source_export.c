#include "broker/audit/source_export.h"

#include "base/file.h"
#include "base/text.h"
#include "store/chain.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EXPORT_CHUNK = 256 << 10, CHECKPOINT_MAX = 1024 };

struct export_file {
    struct source source;
    const char *path; /* borrowed */
    int fd;
    off_t start;    /* past any BOM */
    off_t position; /* how far the readings with `only_new` have come */
};

static bool read_chunk(const struct export_file *file, off_t offset, struct buf *window, bool *end,
                       struct err *err)
{
    if (window->len > AUDIT_RECORD_MAX)
        return err_set(err, ERR_TOO_LARGE, "check that this file came from `chit audit export`",
                       "%s: a line is longer than %d bytes, the limit for a record", file->path,
                       AUDIT_RECORD_MAX);
    char *room = buf_reserve(window, EXPORT_CHUNK);
    ssize_t got = TEMP_FAILURE_RETRY(pread(file->fd, room, EXPORT_CHUNK, offset));
    if (got < 0)
        return err_errno(err, "cannot read %s", file->path);
    buf_grew(window, (size_t)got);
    *end = got == 0;
    return true;
}

static bool deliver_line(struct source *source, struct source_reading *reading, struct reader line,
                         struct err *err)
{
    const struct audit_query *filter = reading->filter;

    /* JSON escapes every CR and a record is never empty, so neither step can hide a change. */
    while (reader_chop(&line, "\r"))
        source->from_windows = true;
    if (!line.left)
        return true;
    AUTO(record) record = record_of_line(line);
    if (record.readable && record.seq <= filter->after)
        return true;
    if (filter->through && record.seq > filter->through) {
        reading->done = true;
        return true;
    }
    return reading_deliver(reading, &record, err);
}

static bool export_read(struct source *source, struct source_reading *reading, struct err *err)
{
    struct export_file *file = (struct export_file *)source;
    off_t offset = reading->filter->only_new ? file->position : file->start;
    AUTO(buf) window = {0};

    for (bool end = false; !end && !reading->done;) {
        if (!read_chunk(file, offset + (off_t)window.len, &window, &end, err))
            return false;
        /* A last line without its newline counts, unless the file is being watched as it grows. */
        if (end && window.len && !reading->filter->only_new)
            buf_add_char(&window, '\n');
        struct reader in = buf_reader(&window), line;
        while (!reading->done && reader_until(&in, "\n", &line))
            if (!deliver_line(source, reading, line, err))
                return false;
        offset += (off_t)(window.len - in.left);
        buf_consume(&window, window.len - in.left);
    }
    if (reading->filter->only_new)
        file->position = offset;
    return true;
}

static bool note_first(void *context, struct record *record, UNUSED struct err *err)
{
    *(int64_t *)context = record->seq;
    record->stop = true;
    return true;
}

/* An export ends in a checkpoint, so its last bytes are enough. */
static int64_t last_seq(const struct export_file *file)
{
    char bytes[CHECKPOINT_MAX];
    struct reader line;
    struct stat info;
    int64_t seq = 0;

    if (fstat(file->fd, &info) < 0)
        return 0;
    ssize_t got = pread(file->fd, bytes, sizeof bytes, MAX(info.st_size - CHECKPOINT_MAX, 0));
    struct reader in = reader_trim(reader_of(bytes, (size_t)MAX(got, 0)));
    while (reader_field(&in, '\n', &line))
        seq = record_of_line(line).seq;
    return seq;
}

static bool export_head(struct source *source, struct chain_head *out, struct err *err)
{
    *out = (struct chain_head){.last = last_seq((struct export_file *)source)};
    return export_read(
        source,
        &(struct source_reading){&(struct audit_query){.raw = true}, note_first, &out->first}, err);
}

static void export_close(struct source *source)
{
    fd_drop(&((struct export_file *)source)->fd);
}

/* Some questions read the log twice, so a pipe is first copied to a file with no name. */
static bool spool(struct export_file *file, struct err *err)
{
    AUTO_FREE char *name = text_format("%s/chit-export-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    AUTO_FREE char *chunk = xmalloc(EXPORT_CHUNK);
    AUTO_CLOSE int pipe = MOVE_FD(file->fd);
    ssize_t got;

    file->fd = mkostemp(name, O_CLOEXEC);
    if (file->fd < 0 || unlink(name) < 0)
        return err_errno(err, "cannot create %s", name);
    while ((got = TEMP_FAILURE_RETRY(read(pipe, chunk, EXPORT_CHUNK))) > 0)
        if (!fd_write_all(file->fd, chunk, (size_t)got, err))
            return err_prefix(err, "%s", name);
    return got == 0 || err_errno(err, "cannot read %s", file->path);
}

static bool check_encoding(struct export_file *file, struct err *err)
{
    char bytes[3];
    ssize_t got = pread(file->fd, bytes, sizeof bytes, 0);

    if (got < 0)
        return err_errno(err, "cannot read %s", file->path);
    struct reader in = reader_of(bytes, (size_t)got);
    if (reader_skip(&in, "\xFF\xFE") || reader_skip(&in, "\xFE\xFF") ||
        (got > 1 && (bytes[0] | bytes[1]) == '{' && !(bytes[0] && bytes[1])))
        return err_set(err, ERR_MALFORMED, "convert it back: iconv -f UTF-16 -t UTF-8",
                       "%s is in UTF-16, as Windows PowerShell's `>` writes it", file->path);
    if (reader_skip(&in, "\x1F\x8B"))
        return err_set(err, ERR_MALFORMED, "pipe it through zcat, and give - as the file",
                       "%s is compressed with gzip", file->path);
    file->source.from_windows = reader_skip_bom(&in);
    file->start = file->position = file->source.from_windows ? got : 0;
    return true;
}

bool source_open_export(const char *path, struct source **out, struct err *err)
{
    static const struct source_ops ops = {export_read, export_head, export_close};
    struct export_file *file = NEW(export_file);
    bool is_input = text_equal(path, "-");
    struct stat info;

    *file = (struct export_file){{&ops, .is_export = true}, is_input ? "standard input" : path};
    AUTO(source) *source = &file->source;
    file->fd =
        is_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (file->fd < 0 || fstat(file->fd, &info) < 0)
        return err_errno(err, "cannot open %s", file->path);
    bool streams = S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode) || isatty(file->fd);
    if ((streams && !spool(file, err)) || !check_encoding(file, err))
        return false;
    *out = MOVE(source);
    return true;
}

bool export_read_lines(const char *path, record_visit *visit, void *context, struct err *err)
{
    AUTO(source) *file = NULL;

    return source_open_export(path, &file, err) &&
           source_read(file, &(struct audit_query){.raw = true}, visit, context, err);
}
