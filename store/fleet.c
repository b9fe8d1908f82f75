#include "store/fleet.h"

#include "base/text.h"

#define PARAMS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Unless its encoding is UTF-8, the server refuses JSON with a \u escape that it cannot convert, so
 * an agent's text could stop all shipping. The members that are derived have no escapes. */
#define AS_JSON "replace(record, E'\\\\u', E'\\\\t')"

/* The server derives the columns, so a shipper cannot make them differ from the record. */
#define SCHEMA                                                                                     \
    "CREATE TABLE chit_audit (\n"                                                                  \
    "  broker text COLLATE \"C\" NOT NULL,\n"                                                      \
    "  record text NOT NULL,\n"                                                                    \
    "  seq bigint GENERATED ALWAYS AS ((" AS_JSON "::json ->> 'seq')::bigint) STORED,\n"           \
    "  time text COLLATE \"C\" GENERATED ALWAYS AS (" AS_JSON "::json ->> 'time') STORED,\n"       \
    "  task text COLLATE \"C\" GENERATED ALWAYS AS (" AS_JSON "::json ->> 'task') STORED,\n"       \
    "  lease text COLLATE \"C\" GENERATED ALWAYS AS (" AS_JSON "::json ->> 'lease') STORED,\n"     \
    "  PRIMARY KEY (broker, seq)\n"                                                                \
    ");\n"                                                                                         \
    "CREATE INDEX chit_audit_time ON chit_audit (time);\n"                                         \
    "CREATE INDEX chit_audit_task ON chit_audit (task) WHERE task IS NOT NULL;\n"                  \
    "CREATE INDEX chit_audit_lease ON chit_audit (lease) WHERE lease IS NOT NULL;\n"

const char fleet_schema[] = SCHEMA;

bool fleet_ensure_table(struct fleet *fleet, struct err *err)
{
    static const char sql[] =
        "DO $$ BEGIN IF to_regclass('chit_audit') IS NULL THEN " SCHEMA " END IF;"
        " EXCEPTION WHEN duplicate_table OR duplicate_object OR unique_violation THEN NULL; END $$";

    if (fleet_run(fleet, sql, NULL, NULL, NULL, err))
        return true;
    if (err->code == ERR_FORBIDDEN)
        err_set(err, ERR_FORBIDDEN, "have the database's owner run: chit audit schema | psql URL",
                "the table chit_audit is missing, and this user may not create it");
    return false;
}

static bool add_head(void *context, const char *const *cells, UNUSED bool *stop,
                     UNUSED struct err *err)
{
    json_t *head = json_pack("{s:o, s:I, s:I}", "broker", json_text(cells[0]), "first",
                             strtoll(cells[1], NULL, 10), "last", strtoll(cells[2], NULL, 10));

    json_array_append_new(context, head);
    return true;
}

bool fleet_heads(struct fleet *fleet, json_t **out, struct err *err)
{
    /* Steps from broker to broker through the primary key, where GROUP BY would read every row. */
    static const char sql[] =
        "WITH RECURSIVE known(id) AS (SELECT min(broker) FROM chit_audit UNION ALL"
        " SELECT (SELECT min(broker) FROM chit_audit WHERE broker > id) FROM known"
        " WHERE id IS NOT NULL)"
        " SELECT id, (SELECT min(seq) FROM chit_audit WHERE broker = id),"
        " (SELECT max(seq) FROM chit_audit WHERE broker = id) FROM known WHERE id IS NOT NULL";
    json_auto_t *heads = json_array();

    if (!fleet_run(fleet, sql, NULL, add_head, heads, err))
        return false;
    *out = MOVE(heads);
    return true;
}

struct numbered {
    int64_t *seq;
    struct buf *text;
};

static bool take_numbered(void *context, const char *const *cells, UNUSED bool *stop,
                          UNUSED struct err *err)
{
    struct numbered *out = context;

    *out->seq = strtoll(cells[0], NULL, 10);
    buf_add_text(out->text, cells[1]);
    return true;
}

bool fleet_newest(struct fleet *fleet, const char *broker, int64_t through, int64_t *seq,
                  struct buf *record, struct err *err)
{
    const struct short_text limit = integer_format(through ?: INT64_MAX);

    *seq = 0;
    return fleet_run(fleet,
                     "SELECT seq, record FROM chit_audit WHERE broker = $1 AND seq <= $2"
                     " ORDER BY seq DESC LIMIT 1",
                     PARAMS(broker, limit.text), take_numbered, &(struct numbered){seq, record},
                     err);
}

bool fleet_append(struct fleet *fleet, const char *broker, const char *lines, struct err *err)
{
    return fleet_run(fleet,
                     "INSERT INTO chit_audit (broker, record) SELECT $1, line"
                     " FROM unnest(string_to_array($2, chr(10))) AS line WHERE line <> ''",
                     PARAMS(broker, lines), NULL, NULL, err);
}

struct visitor {
    fleet_visit *visit;
    void *context;
};

static bool deliver(void *context, const char *const *cells, bool *stop, struct err *err)
{
    const struct visitor *to = context;

    return to->visit(to->context, cells[0], reader_of_text(cells[1]), stop, err);
}

/* The server plans with the values at hand, so an empty one costs nothing. */
#define TERMS                                                                                      \
    " AND ($1 = '' OR task = $1) AND ($2 = '' OR lease = $2)"                                      \
    " AND ($3 = '' OR time >= $3) AND ($4 = '' OR time <= $4)"

bool fleet_read(struct fleet *fleet, const struct fleet_query *query, fleet_visit *visit,
                void *context, struct err *err)
{
    static const char one[] = "SELECT broker, record FROM chit_audit WHERE broker = $5"
                              " AND seq > $6 AND seq <= $7" TERMS " ORDER BY seq";
    /* By the latest time so far, so that a clock that was set back reorders no broker's records. */
    static const char several[] =
        "SELECT a.broker, record FROM chit_audit AS a,"
        " json_to_recordset($5) AS r(broker text, after bigint, through bigint)"
        " WHERE a.broker = r.broker AND seq > r.after AND seq <= r.through" TERMS
        " ORDER BY max(time) OVER (PARTITION BY a.broker ORDER BY seq), a.broker, seq";
    const json_t *first = json_array_get(query->ranges, 0);
    const struct short_text after = integer_format(json_get_integer(first, "after"));
    const struct short_text through = integer_format(json_get_integer(first, "through"));
    bool is_one = json_array_size(query->ranges) == 1;
    AUTO(buf) ranges = {0};

    if (!first)
        return true;
    buf_add_json(&ranges, query->ranges);
    return fleet_run(fleet, is_one ? one : several,
                     PARAMS(query->task ?: "", query->lease ?: "", query->since ?: "",
                            query->until ?: "",
                            is_one ? json_get_string(first, "broker") : ranges.data,
                            is_one ? after.text : NULL, through.text),
                     deliver, &(struct visitor){visit, context}, err);
}

bool fleet_check_derived(struct fleet *fleet, const char *broker, int64_t *seq, struct err *err)
{
    static const char sql[] =
        "SELECT seq, name FROM (SELECT seq, CASE"
        " WHEN seq::text IS DISTINCT FROM fields ->> 'seq' THEN 'seq'"
        " WHEN time IS DISTINCT FROM fields ->> 'time' THEN 'time'"
        " WHEN task IS DISTINCT FROM fields ->> 'task' THEN 'task'"
        " WHEN lease IS DISTINCT FROM fields ->> 'lease' THEN 'lease' END AS name"
        " FROM (SELECT *, " AS_JSON "::jsonb AS fields"
        " FROM chit_audit WHERE broker = $1 OFFSET 0) AS a)"
        " AS b WHERE name IS NOT NULL ORDER BY seq LIMIT 1";
    AUTO(buf) column = {0};

    if (!fleet_run(fleet, sql, PARAMS(broker), take_numbered, &(struct numbered){seq, &column},
                   err))
        return false;
    return !column.len ||
           err_set(err, ERR_DAMAGED, "compare the table with `chit audit schema`",
                   "its column `%s` differs from the record, which can hide it from queries",
                   column.data);
}
