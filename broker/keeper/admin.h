/* The admin API, as its routes see it. Handlers run on the keeper's one thread and never block. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "broker/settings/settings.h"

enum role { ROLE_ADMIN = 1, ROLE_LAUNCHER = 2, ROLE_AUDITOR = 4, ROLE_ANY = 7 };

struct keeper;

/* Why the caller may not do what it asked. If the call then fails, that is recorded. */
struct refusal_cause {
    const char *reason; /* static; NULL while there is none */
    char task[ID_SIZE], template[NAME_MAX_LEN + 1];
};

struct call {
    struct keeper *keeper;
    uid_t uid;
    pid_t pid;
    const char *user;
    unsigned roles;
    json_t *launchable; /* the patterns of the templates that are open to it as a launcher */
    const char *arg;    /* the path segment that stands for the route's "*" */
    json_t *query;      /* decoded, as an object of strings */
    json_t *body;       /* an object; empty if none was sent */
    struct refusal_cause *refused;
};

struct route {
    const char *method, *path; /* a NULL method ends a list */
    unsigned roles;            /* any of these; an admin may call every route */
    /* On true it has called exactly one of call_reply* and call_work. On false the error is sent.
     */
    bool (*handle)(struct call *call, struct err *err);
};

/* One list for each admin_*.c. */
extern const struct route broker_routes[], secret_routes[], template_routes[], task_routes[],
    lease_routes[], approval_routes[], audit_routes[], key_routes[];

/* These take `body`, and return true for the handler to return. A NULL body is out of memory. */
bool call_reply(struct call *call, unsigned status, json_t *body);
bool call_reply_bytes(struct call *call, const char *content_type, struct buf *body);

/* Runs `work` on a worker thread, where it may only read the call and the settings. Then `finish`
 * runs as a handler does, with the same context; it is given what `work` returned, and frees the
 * context. */
typedef bool call_work_fn(const struct call *call, void *context, struct err *err);
typedef bool call_finish_fn(struct call *call, void *context, bool ok, struct err *err);
bool call_work(struct call *call, call_work_fn *work, call_finish_fn *finish, void *context);

/* {"event", "uid", "user"} and the members of `fields`, which it takes; that may be NULL. */
json_t *call_record(const struct call *call, const char *event, json_t *fields);

const struct settings *keeper_settings(const struct keeper *keeper);
/* The writing handle, for reading from it on the keeper's thread. */
struct store *keeper_store(const struct keeper *keeper);

/* Commits what is waiting, then runs `change` (if any) and appends `record` (if any; taken) in one
 * transaction of their own. On true both are durable; on false neither happened. */
typedef bool store_change_fn(struct store *store, void *context, struct err *err);
MUST_USE bool journal_transact(struct keeper *keeper, store_change_fn *change, void *context,
                               json_t *record, struct err *err);
/* For archiving: as journal_transact, with a checkpoint at the end. If the disk is full it uses the
 * store's reserve, and then what is kept stays for a later commit. `change` may run twice. */
MUST_USE bool journal_make_room(struct keeper *keeper, store_change_fn *change, void *context,
                                struct err *err);
/* After the last such step: lets records use what was freed, beginning with those that are kept. */
void journal_use_room(struct keeper *keeper);
/* Makes all records durable and signed, and adds the newest checkpoint's bytes to `record`. */
MUST_USE bool journal_checkpoint(struct keeper *keeper, struct buf *record, struct err *err);
