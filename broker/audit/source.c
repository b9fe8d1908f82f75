#include "broker/audit/source.h"

#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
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
    if (is_database(place))
        return source_open_local(NULL, place, out, err);
    return source_open_export(place, out, err);
}

void source_drop(struct source **slot)
{
    if (*slot)
        (*slot)->ops->close(*slot);
    free(MOVE(*slot));
}

bool reading_deliver(struct reading *reading, struct record *record, struct err *err)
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

static bool run_reading(struct source *source, struct reading reading, struct err *err)
{
    if (!source->ops->read(source, &reading, err))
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
    return run_reading(source, (struct reading){filter, visit, context}, err);
}

bool source_read_new(struct source *source, const struct audit_query *filter, record_visit *visit,
                     void *context, struct err *err)
{
    return run_reading(source, (struct reading){filter, visit, context, .only_new = true}, err);
}

bool source_heads(struct source *source, json_t **out, struct err *err)
{
    return source->ops->heads(source, out, err);
}

bool source_first(struct source *source, int64_t *out, struct err *err)
{
    json_auto_t *heads = NULL;

    if (!source_heads(source, &heads, err))
        return false;
    *out = json_get_integer(json_array_get(heads, 0), "first");
    return true;
}

bool source_brokers(struct source *source, const char *only, json_t **out, struct err *err)
{
    json_auto_t *heads = NULL, *brokers = json_array();
    json_t *head;
    size_t i;

    if (!source->is_fleet || only) {
        *out = json_pack("[s?]", source->is_fleet ? only : NULL);
        return *out || err_no_memory(err);
    }
    if (!source_heads(source, &heads, err))
        return false;
    json_array_foreach (heads, i, head)
        if (json_array_append(brokers, json_object_get(head, "broker")) != 0)
            return err_no_memory(err);
    *out = MOVE(brokers);
    return true;
}

bool source_check_derived(struct source *source, const char *broker, int64_t *seq, struct err *err)
{
    return !source->ops->check_derived || source->ops->check_derived(source, broker, seq, err);
}

bool source_archives(struct source *source, json_t **out, struct err *err)
{
    if (source->ops->archives)
        return source->ops->archives(source, out, err);
    *out = json_array();
    return *out || err_no_memory(err);
}

bool source_check_store(struct source *source, enum store_check check, struct err *err)
{
    return !source->ops->check_store || source->ops->check_store(source, check, err);
}

static bool note_task(void *context, struct record *record, struct err *err)
{
    const json_t *fields = record_json(record);
    const char *task = json_get_string(fields, "task");
    struct buf *newest = context;

    if (task && !json_get_string(fields, "parent")) {
        buf_truncate(newest, 0);
        buf_add_text(newest, task);
    }
    return buf_check(newest, err);
}

bool source_last_task(struct source *source, const char *broker, char **out, struct err *err)
{
    const struct audit_query creations = {.event = "task.create", .broker = broker};
    json_auto_t *heads = NULL;
    AUTO(buf) newest = {0};

    if (!source_heads(source, &heads, err))
        return false;
    buf_add_text(&newest, json_get_string(json_array_get(heads, 0), "last_task") ?: "");
    if (!newest.len && !source_read(source, &creations, note_task, &newest, err))
        return false;
    if (!newest.len)
        return err_set(err, ERR_NOT_FOUND,
                       json_get_integer(json_array_get(heads, 0), "first") > 1
                           ? "its older records are archived; add --archived"
                           : "start one with `chit run`, or leave out --last",
                       "the log has no task");
    *out = buf_take(&newest);
    return *out || err_no_memory(err);
}
