#include "store/fleet_link.h"

#include "base/text.h"

struct fleet {
    char *url; /* may hold a password, so no message quotes it */
    struct pg_conn *connection;
};

#ifdef CHIT_HAVE_LIBPQ

#include <dlfcn.h>
#include <libpq-fe.h>

// clang-format off
#define LIBPQ_CALLS(X) \
    X(PQclear) X(PQconnectdbParams) X(PQconninfoFree) X(PQconninfoParse) \
    X(PQerrorMessage) X(PQfinish) X(PQgetResult) X(PQgetvalue) \
    X(PQnfields) X(PQresultErrorField) X(PQresultStatus) X(PQsendQueryParams) \
    X(PQsetNoticeProcessor) X(PQsetSingleRowMode) X(PQstatus)
// clang-format on

#define LIBPQ_POINTER(name) __typeof__(name) *(name);
static struct {
    LIBPQ_CALLS(LIBPQ_POINTER)
} pq;

static bool load_libpq(struct err *err)
{
#define LIBPQ_SLOT(name) {#name, (void **)&pq.name},
    static const struct {
        const char *name;
        void **slot;
    } calls[] = {LIBPQ_CALLS(LIBPQ_SLOT)};
    void *library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
    bool ok = library != NULL;

    for (size_t i = 0; ok && i < COUNT(calls); i++)
        ok = (*calls[i].slot = dlsym(library, calls[i].name)) != NULL;
    return ok || err_set(err, ERR_UNSUPPORTED, "install libpq (on Debian, the package libpq5)",
                         "cannot load PostgreSQL's client library: %s", dlerror());
}

static bool check_url(const char *url, struct err *err)
{
    if (!load_libpq(err))
        return false;
    PQconninfoOption *options = strstr(url, "://") ? pq.PQconninfoParse(url, NULL) : NULL;
    if (!options)
        return err_set(
            err, ERR_USAGE,
            "write it like postgresql://USER@HOST/DATABASE, with the password in ~/.pgpass",
            "the URL is not one of PostgreSQL's");
    pq.PQconninfoFree(options);
    return true;
}

static void disconnect(struct fleet *fleet)
{
    if (fleet->connection)
        pq.PQfinish(MOVE(fleet->connection));
}

static bool lost(struct fleet *fleet, struct err *err)
{
    const char *cause = pq.PQerrorMessage(fleet->connection);

    err_set(err, ERR_UNAVAILABLE, "check the server, the URL and the password, then try again",
            "PostgreSQL: %.*s", (int)strcspn(cause, "\n"), cause);
    disconnect(fleet);
    return false;
}

static void ignore_notice(UNUSED void *context, UNUSED const char *message)
{
}

static bool ensure_connected(struct fleet *fleet, struct err *err)
{
    /* The URL comes last, so that it may override the timeouts, which bound the wait for
     * a dead server. */
    const char *const names[] = {"connect_timeout",
                                 "keepalives_idle",
                                 "tcp_user_timeout",
                                 "application_name",
                                 "client_encoding",
                                 "dbname",
                                 NULL};
    const char *const values[] = {"10", "30", "60000", "chit", "UTF8", fleet->url, NULL};

    if (fleet->connection)
        return true;
    fleet->connection = pq.PQconnectdbParams(names, values, 1);
    if (pq.PQstatus(fleet->connection) != CONNECTION_OK)
        return lost(fleet, err);
    pq.PQsetNoticeProcessor(fleet->connection, ignore_notice, NULL);
    return true;
}

static bool failed(struct fleet *fleet, const PGresult *result, struct err *err)
{
    static const struct {
        const char *state; /* the start of an SQLSTATE */
        enum err_code code;
        const char *hint;
    } causes[] = {
        {"23505", ERR_CONFLICT, "run one shipper for each broker"},
        {"42P01", ERR_NOT_FOUND, "have the database's owner run: chit audit schema | psql URL"},
        {"42501", ERR_FORBIDDEN, "GRANT SELECT ON chit_audit to this user, and INSERT to ship"},
        {"42", ERR_UNSUPPORTED, "compare the table with `chit audit schema`"},
        {"22", ERR_DAMAGED, "a record is not valid JSON: run `chit audit verify`"},
    };
    const char *state = pq.PQresultErrorField(result, PG_DIAG_SQLSTATE);

    for (size_t i = 0; i < COUNT(causes); i++)
        if (text_starts(state, causes[i].state))
            return err_set(err, causes[i].code, causes[i].hint, "PostgreSQL: %s",
                           pq.PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    return lost(fleet, err);
}

static bool take_result(struct fleet *fleet, const PGresult *result, fleet_row_fn *row,
                        void *context, bool *stop, struct err *err)
{
    ExecStatusType status = pq.PQresultStatus(result);
    const char *cells[FLEET_CELLS_MAX] = {0};

    if (status != PGRES_SINGLE_TUPLE)
        return status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK ||
               failed(fleet, result, err);
    for (int i = 0; i < FLEET_CELLS_MAX && i < pq.PQnfields(result); i++)
        cells[i] = pq.PQgetvalue(result, 0, i);
    return !row || row(context, cells, stop, err);
}

bool fleet_run(struct fleet *fleet, const char *sql, const char *const *params, fleet_row_fn *row,
               void *context, struct err *err)
{
    bool ok = true, stop = false;
    int count = 0;

    while (params && params[count])
        count++;
    if (!ensure_connected(fleet, err))
        return false;
    if (!pq.PQsendQueryParams(fleet->connection, sql, count, NULL, params, NULL, NULL, 0) ||
        !pq.PQsetSingleRowMode(fleet->connection))
        return lost(fleet, err);
    for (PGresult *result; ok && !stop && (result = pq.PQgetResult(fleet->connection));) {
        ok = take_result(fleet, result, row, context, &stop, err);
        pq.PQclear(result);
    }
    if (!ok || stop)
        disconnect(fleet);
    return ok;
}

#else

static bool check_url(UNUSED const char *url, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED,
                   "install libpq's headers (libpq-dev), and build chit again",
                   "this chit was built without PostgreSQL support");
}

static void disconnect(UNUSED struct fleet *fleet)
{
}

bool fleet_run(struct fleet *fleet, UNUSED const char *sql, UNUSED const char *const *params,
               UNUSED fleet_row_fn *row, UNUSED void *context, struct err *err)
{
    return check_url(fleet->url, err);
}

#endif

bool fleet_open(const char *url, struct fleet **out, struct err *err)
{
    if (!check_url(url, err))
        return false;
    *out = NEW(fleet);
    (*out)->url = xstrdup(url);
    return true;
}

void fleet_drop(struct fleet **slot)
{
    if (!*slot)
        return;
    disconnect(*slot);
    wipe_free((*slot)->url);
    free(MOVE(*slot));
}
