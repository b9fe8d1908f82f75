#include "broker/audit/source.h"

#include "base/text.h"
#include "broker/audit/source_export.h"
#include "broker/audit/source_fleet.h"
#include "broker/audit/source_joined.h"
#include "broker/audit/source_local.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_database(const char *path)
{
    static const char magic[] = "SQLite format 3";
    char start[sizeof magic];
    struct stat info;

    /* Opening a pipe just to look would disturb its writer. */
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return false;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, start, sizeof start) == sizeof start &&
           memcmp(start, magic, sizeof magic) == 0;
}

bool source_open(const char *place, struct source **out, struct err *err)
{
    if (strstr(place, "://"))
        return source_open_fleet(place, out, err);
    if (!is_database(place))
        return source_open_export(place, out, err);
    *out = source_local(NULL, place);
    return true;
}

void source_drop(struct source **slot)
{
    if (!*slot)
        return;
    archives_drop(&(*slot)->archives);
    (*slot)->ops->close(*slot);
    free(MOVE(*slot));
}

bool reading_deliver(struct source_reading *reading, struct record *record, struct err *err)
{
    if (!reading->filter->raw && !record->readable) {
        reading->unreadable++;
        return true;
    }
    if (!reading->filter->raw && !audit_query_matches(reading->filter, record))
        return true;
    bool ok = reading->visit(reading->context, record, err);
    reading->done = reading->stopped = record->stop;
    return ok;
}

static bool run_reading(struct source *source, struct source_reading reading, struct err *err)
{
    if ((source->archives && !source_read_archives(source, &reading, err)) ||
        (!reading.done && !source->ops->read(source, &reading, err)))
        return false;
    if (reading.unreadable)
        return err_set(err, ERR_DAMAGED, "`chit audit verify` names the first damage",
                       "lines of the log that are not records were left out: %" PRId64,
                       reading.unreadable);
    return true;
}

bool source_read(struct source *source, const struct audit_query *filter, record_visit *visit,
                 void *context, struct err *err)
{
    return run_reading(source, (struct source_reading){filter, visit, context}, err);
}

bool source_read_new(struct source *source, const struct audit_query *filter, record_visit *visit,
                     void *context, struct err *err)
{
    return run_reading(source, (struct source_reading){filter, visit, context, .only_new = true},
                       err);
}

bool source_head(struct source *source, struct chain_head *out, struct err *err)
{
    if (!source->ops->head(source, out, err))
        return false;
    if (source->archives && source->archives->parts.count)
        out->first = source->archives->parts.at[0].first;
    return true;
}

static void copy_text(char out[HEAD_TEXT_SIZE], const json_t *object, const char *key)
{
    (void)snprintf(out, HEAD_TEXT_SIZE, "%s", json_get_string(object, key) ?: "");
}

struct chain_head chain_head_of(const json_t *head)
{
    struct chain_head out = {json_get_integer(head, "first"), json_get_integer(head, "last")};
    const json_t *commit = json_object_get(head, "signed");

    copy_text(out.broker, head, "broker");
    copy_text(out.last_task, head, "last_task");
    copy_text(out.rows, commit, "rows");
    copy_text(out.signature, commit, "signature");
    copy_text(out.public_key, commit, "public_key");
    return out;
}

bool source_brokers(struct source *source, const char *only, json_t **out, struct err *err)
{
    if (source->is_fleet && !only)
        return source->ops->brokers(source, out, err);
    *out = json_pack("[o?]", json_text(source->is_fleet ? only : NULL));
    return true;
}

bool source_check(struct source *source, enum source_check check, const char *broker, int64_t *seq,
                  struct err *err)
{
    return !source->ops->check || source->ops->check(source, check, broker, seq, err);
}

static bool note_task(void *newest, struct record *record, struct err *err)
{
    const struct fields *fields = record_fields(record);

    (void)err;
    if (fields->task && !fields->parent) {
        buf_truncate(newest, 0);
        buf_add_text(newest, fields->task);
    }
    return true;
}

bool source_last_task(struct source *source, const char *broker, char **out, struct err *err)
{
    const struct audit_query creations = {.event = "task.create", .broker = broker};
    AUTO(buf) newest = {0};
    struct chain_head head;

    if (!source_head(source, &head, err))
        return false;
    buf_add_text(&newest, head.last_task);
    if (!newest.len && !source_read(source, &creations, note_task, &newest, err))
        return false;
    if (!newest.len)
        return err_set(err, ERR_NOT_FOUND,
                       head.first > 1 ? "its older records are archived; add --archived"
                                      : "start one with `chit run`, or leave out --last",
                       "the log has no task");
    *out = buf_take(&newest);
    return true;
}
