/* The keeper makes task ids ascend, so the index finds the newest. A log may also have ids that
 * simply follow a clock that was set back, so its newest records are searched for a later task. */
#include "store/last_task.h"

#include "store/db.h"

enum { SEARCHED_MAX = 4096 };

json_t *audit_last_task(struct store *store)
{
    /* Each step back takes two seeks, however long the task's log is. */
    static const char by_id[] =
        "WITH RECURSIVE newest(id) AS ("
        " SELECT max(task) FROM audit INDEXED BY audit_task WHERE task IS NOT NULL UNION ALL"
        " SELECT (SELECT max(task) FROM audit INDEXED BY audit_task WHERE task < id)"
        " FROM newest WHERE id IS NOT NULL)"
        " SELECT id, (SELECT min(seq) FROM audit INDEXED BY audit_task WHERE task = id)"
        " FROM newest WHERE id IS NOT NULL AND (SELECT json_extract(record, '$.parent')"
        " FROM audit INDEXED BY audit_task WHERE task = id ORDER BY seq LIMIT 1) IS NULL LIMIT 1";
    static const char by_seq[] =
        "SELECT task FROM audit NOT INDEXED"
        " WHERE seq > max(?1, (SELECT max(seq) FROM audit) - ?2) AND task < ?3 AND lease IS NULL"
        " AND instr(record, '\"event\":\"task.create\"')"
        " AND json_extract(record, '$.parent') IS NULL ORDER BY seq DESC LIMIT 1";
    AUTO(query) greatest = {0};
    AUTO(query) later = {0};
    struct err ignored;

    if (!db_query(store, by_id, NULL, &greatest, &ignored) || !db_next(&greatest, &ignored))
        return NULL;
    const char *id = db_column_text(&greatest, 0);
    if (db_query(store, by_seq,
                 VALUES(db_integer(db_column_integer(&greatest, 1)), db_integer(SEARCHED_MAX),
                        db_text(id)),
                 &later, &ignored) &&
        db_next(&later, &ignored))
        id = db_column_text(&later, 0);
    return json_text(id);
}

bool audit_greatest_task(struct store *store, struct buf *out, struct err *err)
{
    AUTO(query) row = {0};

    if (!db_query(store, "SELECT max(task) FROM audit WHERE task IS NOT NULL", NULL, &row, err) ||
        !db_next(&row, err))
        return false;
    buf_add_text(out, db_column_text(&row, 0));
    return true;
}
