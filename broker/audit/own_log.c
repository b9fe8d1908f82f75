#include "broker/audit/own_log.h"

#include "base/text.h"
#include "store/handle.h"
#include "store/newest.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* All that the keeper lets its own file grow to. Only the end of a longer one is read. */
enum { OWN_LOG_TAIL_MAX = 4 << 20 };

static void read_tail(const char *path, struct buf *out)
{
    struct stat info;

    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    const off_t len = MIN(info.st_size, OWN_LOG_TAIL_MAX);
    ssize_t got = pread(fd, buf_reserve(out, (size_t)len), (size_t)len, info.st_size - len);
    if (got > 0)
        buf_grew(out, (size_t)got);
}

static json_t *checkpoint_in(struct reader line, const char *broker)
{
    json_auto_t *event = NULL;

    if (!memmem(line.at, line.left, LOGGED_CHECKPOINT, strlen(LOGGED_CHECKPOINT)) ||
        !json_parse(line, &event, IGNORE_ERR))
        return NULL;
    json_t *checkpoint = json_object_get(event, "checkpoint");
    return text_equal(json_get_string(checkpoint, "broker"), broker) ? json_incref(checkpoint)
                                                                     : NULL;
}

static json_t *newest_checkpoint(const char *path, const char *broker)
{
    AUTO(buf) text = {0};
    json_t *checkpoint = NULL;

    read_tail(path, &text);
    for (size_t end = text.len; end && !checkpoint;) {
        const char *newline = memrchr(text.data, '\n', end - 1);
        const size_t start = newline ? (size_t)(newline - text.data) + 1 : 0;

        checkpoint = checkpoint_in(reader_of(text.data + start, end - start), broker);
        end = start;
    }
    return checkpoint;
}

bool own_log_check(struct store *store, const char *path, struct err *err)
{
    AUTO_FREE char *older = text_format("%s.1", path);
    json_auto_t *checkpoint = newest_checkpoint(path, store_broker_id(store))
                                  ?: newest_checkpoint(older, store_broker_id(store));
    AUTO(buf) record = {0};

    if (!checkpoint)
        return true;
    /* The log keeps the members in their order, so these are the record's bytes. */
    buf_add_json(&record, checkpoint);
    return store_check_holds(store, json_get_integer(checkpoint, "seq"), buf_reader(&record),
                             "the broker's log", err);
}
