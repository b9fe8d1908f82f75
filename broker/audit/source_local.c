#include "broker/audit/source_local.h"

#include "base/api.h"
#include "base/text.h"
#include "broker/audit/own_log.h"
#include "broker/record/lease_id.h"
#include "broker/settings/starter.h"
#include "store/head.h"
#include "store/newest.h"
#include "store/record_search.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct local_source {
    struct source source;
    char *socket, *database;
    struct store *store;
    bool has_answered; /* the broker, at any time */
    int64_t position;  /* how far source_read_new has come */
};

struct record_page {
    struct buf lines;
    int64_t next;
    bool more;
};

enum local_answer { ANSWERED, FAILED, USE_DATABASE };

static void record_page_drop(struct record_page *page)
{
    buf_drop(&page->lines);
}

static bool open_database(struct local_source *local, struct err *err)
{
    return local->store || store_open_reader(local->database, &local->store, err);
}

static bool ask_broker(struct local_source *local, const char *target, struct api_reply *reply,
                       struct err *err)
{
    /* Not kept open, since a restore may replace the file before it is next needed. */
    store_drop(&local->store);
    if (api_send(local->socket, "GET", target, NULL, reply, err))
        return local->has_answered = true;
    /* A starting broker's socket is closed to other users for a moment. */
    if (err->code == ERR_FORBIDDEN && !reply->status && local->has_answered)
        err->code = ERR_UNAVAILABLE;
    return false;
}

/* Without the file the broker is needed, so its error stays, and a follower waits for it. */
static bool can_read_database(const struct local_source *local, struct err *err)
{
    if (!local->database)
        return false;
    if (access(local->database, R_OK) == 0)
        return true;
    return errno == ENOENT &&
           err_set(err, ERR_UNAVAILABLE, "start that broker, or create a store with `chit init`",
                   "no broker answers on %s, and there is no store at %s", local->socket,
                   local->database);
}

static enum local_answer ask(struct local_source *local, const char *target,
                             struct api_reply *reply, struct err *err)
{
    if (local->socket && ask_broker(local, target, reply, err))
        return ANSWERED;
    if (local->socket && (err->code != ERR_UNAVAILABLE || !can_read_database(local, err)))
        return FAILED;
    return open_database(local, err) ? USE_DATABASE : FAILED;
}

static bool parse_reply(const struct api_reply *reply, json_t **out, struct err *err)
{
    return json_parse(reader_of(reply->body.data, reply->body.len), out, err);
}

/* The records stand one on each line between the reply's first and last. They are taken as bytes,
 * since they must stay as they are stored, and a damaged one is not JSON. */
static bool split_reply(const struct api_reply *reply, struct record_page *page, struct err *err)
{
    struct reader in = reader_of(reply->body.data, reply->body.len), line;
    json_auto_t *frame = NULL;
    AUTO(buf) text = {0};

    if (reader_until(&in, "\n", &line) && reader_chop(&in, "]}"))
        buf_printf(&text, "%.*s]}", (int)line.left, line.at);
    if (!json_parse(reader_of_text(buf_text(&text)), &frame, err) ||
        !json_is_integer(json_object_get(frame, "next")))
        return err_set(err, ERR_UNSUPPORTED, "restart the broker, so that its version is this one",
                       "the broker sent a page of records in an unknown form");
    page->next = json_get_integer(frame, "next");
    page->more = json_get_bool(frame, "more");
    while (reader_field(&in, '\n', &line)) {
        if (in.left)
            reader_chop(&line, ",");
        buf_add(&page->lines, line.at, line.left);
        buf_add_char(&page->lines, '\n');
    }
    return true;
}

static bool fetch_page(struct local_source *local, const struct audit_query *filter,
                       struct record_page *page, struct err *err)
{
    struct audit_range range = {page->next, filter->through, filter->task,
                                lease_id_parse(filter->lease)};
    AUTO(api_reply) reply = {0};
    AUTO(buf) target = {0};

    buf_truncate(&page->lines, 0);
    buf_printf(&target, "/v1/audit/records?limit=10000&after=%" PRId64 "&through=%" PRId64,
               range.after, range.through);
    audit_query_add_to_url(filter, &target);
    enum local_answer answer = ask(local, target.data, &reply, err);
    if (answer != USE_DATABASE)
        return answer == ANSWERED && split_reply(&reply, page, err);
    if (!audit_page(local->store, &range, &page->lines, &page->more, err))
        return false;
    page->next = range.after;
    return true;
}

static bool local_read(struct source *source, struct source_reading *reading, struct err *err)
{
    struct local_source *local = (struct local_source *)source;
    AUTO(record_page) page = {.more = true};

    page.next = MAX(reading->filter->after, reading->only_new ? local->position : 0);
    while (page.more && !reading->done) {
        if (!fetch_page(local, reading->filter, &page, err))
            return false;
        struct reader lines = reader_of(page.lines.data, page.lines.len), line;
        while (!reading->done && reader_until(&lines, "\n", &line)) {
            AUTO(record) record = record_of_line(line);
            if (!reading_deliver(reading, &record, err))
                return false;
        }
        if (reading->only_new)
            local->position = page.next;
    }
    return true;
}

static bool local_head(struct source *source, struct chain_head *out, struct err *err)
{
    struct local_source *local = (struct local_source *)source;
    AUTO(api_reply) reply = {0};
    json_auto_t *head = NULL;
    enum local_answer answer = ask(local, "/v1/audit/head", &reply, err);

    if (answer == FAILED || !(answer == ANSWERED ? parse_reply(&reply, &head, err)
                                                 : audit_head(local->store, &head, err)))
        return false;
    *out = chain_head_of(head);
    return true;
}

static bool local_archives(struct source *source, json_t **out, struct err *err)
{
    struct local_source *local = (struct local_source *)source;
    AUTO(api_reply) reply = {0};
    enum local_answer answer = ask(local, "/v1/audit/archives", &reply, err);

    if (answer == USE_DATABASE)
        return audit_archives(local->store, out, err);
    if (answer == ANSWERED)
        return parse_reply(&reply, out, err);
    /* A broker of an older version may be running, which lacks the route and has nothing to tell.
     */
    return reply.status == err_status(ERR_NOT_FOUND);
}

/* The log is the witness of the store beside it, but not of a backup there. */
static bool check_newest(const struct local_source *local, struct err *err)
{
    struct reader home = reader_of_text(local->database);

    if (!store_check_newest(local->store, err))
        return false;
    if (!reader_chop(&home, "/" STORE_FILE))
        return true;
    AUTO_FREE char *log = text_format("%.*s/" BROKER_LOG, (int)home.left, home.at);
    return own_log_check(local->store, log, err);
}

static bool local_check(struct source *source, enum source_check check, const char *broker,
                        int64_t *seq, struct err *err)
{
    struct local_source *local = (struct local_source *)source;
    AUTO(api_reply) reply = {0};
    json_auto_t *found = NULL;

    (void)broker;
    /* A broker that answers has checked that itself. */
    if (check == CHECK_NEWEST && local->socket)
        return true;
    enum local_answer answer =
        ask(local, check == CHECK_DERIVED ? "/v1/audit/indexes" : "/v1/audit/rows", &reply, err);
    if (answer == USE_DATABASE && check == CHECK_DERIVED)
        return audit_check_derived(local->store, seq, err);
    if (answer == USE_DATABASE)
        return check == CHECK_ROWS ? store_check_rows(local->store, err) : check_newest(local, err);
    if (answer == FAILED || !parse_reply(&reply, &found, err))
        return false;
    *seq = json_get_integer(found, "seq");
    return json_get_bool(found, "ok") ||
           err_set(err, ERR_DAMAGED, "", "%s", json_get_string(found, "detail") ?: "");
}

static void local_close(struct source *source)
{
    struct local_source *local = (struct local_source *)source;

    store_drop(&local->store);
    free(local->socket);
    free(local->database);
}

struct source *source_local(const char *socket, const char *database)
{
    static const struct source_ops ops = {local_read, local_head, local_close, local_check,
                                          local_archives};
    struct local_source *local = NEW(local_source);

    *local = (struct local_source){{&ops}, xstrdup(socket), xstrdup(database)};
    return &local->source;
}
