/* chit template suggest: the template goes to standard output, and the evidence beside it. */
#include "broker/cli/template_cli.h"

#include "base/json.h"
#include "broker/policy/review/suggest.h"

#include <inttypes.h>

static bool note_record(void *suggestion, struct record *record, struct err *err)
{
    return suggestion_add(suggestion, record_json(record), err);
}

static void print_unused(const json_t *rows)
{
    if (json_array_size(rows))
        print_message("Unused rules:");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        AUTO(buf) rule = {0};

        buf_add_json_inline(&rule, json_object_get(row, "written"));
        print_message("  %s %s%s", json_get_string(row, "rule"), buf_text(&rule),
                      json_get_bool(row, "kept") ? " (kept, since it restricts another rule)" : "");
    }
}

static void print_requests(const char *title, const json_t *rows)
{
    if (json_array_size(rows))
        print_message("%s", title);
    for (size_t i = 0; i < json_array_size(rows); i++)
        print_message("  %5" PRId64 " x %s", json_get_integer(json_array_get(rows, i), "count"),
                      json_get_string(json_array_get(rows, i), "request"));
}

bool run_template_suggest(struct args *args, struct err *err)
{
    AUTO(template) *template = NULL;
    AUTO(suggestion) *suggestion = NULL;
    json_auto_t *result = NULL;

    if (!template_find(args, args->operands[0], &template, err) ||
        !suggestion_open(template, &suggestion, err) ||
        !template_read_history(args, note_record, suggestion, err) ||
        !suggestion_result(suggestion, &result, err))
        return false;
    if (args_has(args, "json"))
        return print_json(result, err);
    if (!print_template(args, json_object_get(result, "template"), err))
        return false;
    print_message("Recorded uses that it allows: %" PRId64, json_get_integer(result, "uses"));
    print_unused(json_object_get(result, "unused"));
    print_requests("Refusals, which it does not add:", json_object_get(result, "refusals"));
    print_requests("Uses that only an earlier version allowed:",
                   json_object_get(result, "outdated"));
    if (json_get_integer(result, "unlisted"))
        print_message("  and %" PRId64 " more", json_get_integer(result, "unlisted"));
    return true;
}
