#include "broker/cli/audit_table.h"

#include "base/text.h"
#include "broker/audit/escape.h"
#include "broker/cli/audit_cli.h"
#include "broker/cli/print.h"

#include <stdio.h>
#include <string.h>

void audit_table_drop(struct audit_table *table)
{
    buf_drop(&table->line);
    buf_drop(&table->cell);
}

static void add_table_cell(struct buf *line, const struct audit_column *column, const char *text)
{
    bool is_time = text_equal(column->key, "time") || strstr(column->key, "_at");
    size_t start = line->len;
    struct short_text time;

    if (is_time && strlen(text) == RECORD_TIME_LEN) {
        (void)snprintf(time.text, sizeof time.text, "%.10s %.8s", text, text + sizeof "2030-01-01");
        text = time.text;
    }
    buf_add_printable(line, *text ? text : "-");
    while (column->width && line->len < start + column->width)
        buf_add_char(line, ' ');
}

static const char *cell_text(struct audit_table *table, const json_t *row,
                             const struct audit_column *column)
{
    const json_t *value = json_object_get(row, column->key);

    if (!row)
        return table->format == TABLE_CSV ? column->key : column->title;
    if (!value || json_is_null(value) || json_is_string(value))
        return json_string_value(value) ?: "";
    buf_truncate(&table->cell, 0);
    buf_add_json(&table->cell, value);
    /* Uses that bypass the socket are not recorded, so the count is only a floor. */
    if (table->format == TABLE_TEXT && text_equal(column->key, "uses") &&
        json_is_false(json_object_get(row, "uses_recorded")))
        buf_add_char(&table->cell, '+');
    return buf_text(&table->cell);
}

/* With no row, the titles. */
static bool print_cells(struct audit_table *table, const json_t *row, struct err *err)
{
    bool is_csv = table->format == TABLE_CSV;
    const char *separator = "";

    for (const struct audit_column *column = table->columns + !table->with_broker; column->key;
         column++) {
        if (!is_csv && !column->title)
            continue;
        buf_add_text(&table->line, separator);
        separator = is_csv ? "," : "  ";
        if (is_csv)
            buf_add_csv(&table->line, cell_text(table, row, column));
        else
            add_table_cell(&table->line, column, cell_text(table, row, column));
    }
    buf_add_text(&table->line, is_csv ? "\r\n" : "\n");
    return print_bytes(&table->line, err);
}

bool audit_table_start(struct audit_table *table, const struct args *args,
                       const struct source *source, struct err *err)
{
    if (args_has(args, "json") && args_has(args, "csv"))
        return err_set(err, ERR_USAGE, "give one of them", "--json and --csv are both given");
    table->format = args_has(args, "json")  ? TABLE_JSON
                    : args_has(args, "csv") ? TABLE_CSV
                                            : TABLE_TEXT;
    table->with_broker = source->is_fleet;
    return table->format != TABLE_CSV || print_cells(table, NULL, err);
}

bool audit_table_print_json(struct audit_table *table, struct reader json, struct err *err)
{
    table->rows++;
    buf_add_ascii_json(&table->line, json, false);
    buf_add_char(&table->line, '\n');
    return print_bytes(&table->line, err);
}

bool audit_table_print(void *context, json_t *row, struct err *err)
{
    struct audit_table *table = context;

    if (table->format == TABLE_JSON) {
        buf_truncate(&table->cell, 0);
        buf_add_json(&table->cell, row);
        return audit_table_print_json(table, reader_of(table->cell.data, table->cell.len), err);
    }
    if (table->rows++ == 0 && table->format == TABLE_TEXT && !print_cells(table, NULL, err))
        return false;
    return print_cells(table, row, err);
}
