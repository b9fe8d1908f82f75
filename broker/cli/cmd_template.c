/* chit template list, show and remove. */
#include "broker/cli/admin_client.h"
#include "broker/cli/print.h"
#include "broker/cli/template_cli.h"
#include "broker/policy/core/caution.h"

#include <errno.h>
#include <unistd.h>

/* Before `chit init` there is no broker to start, and only the built-in templates exist. */
static bool is_uninitialised(void)
{
    const struct settings *settings;
    struct err err;

    return cli_settings(&settings, &err) && !broker_is_running() &&
           access(settings->database, F_OK) != 0 && errno == ENOENT;
}

static bool list_builtins(json_t **out, struct err *err)
{
    json_auto_t *builtins = template_builtins(), *rows = json_array();

    JSON_EACH_MEMBER (name, document, builtins) {
        AUTO(template) *template = NULL;

        if (!template_parse(document, &template, err))
            return false;
        json_array_append_new(
            rows, json_pack("{s:s, s:s, s:s?, s:s, s:b, s:o*}", "name", name, "description",
                            json_get_string(document, "description"), "secret",
                            template_secret(template), "digest", template_digest(template),
                            "builtin", true, "caution", template_caution(document, NULL)));
        json_join(json_array_get(rows, json_array_size(rows) - 1),
                  template_credential_view(document));
    }
    *out = MOVE(rows);
    return true;
}

/* Several built-in templates have one, so it stands in the table and is no warning. */
static void add_cautions(const json_t *rows)
{
    JSON_EACH (i, row, rows)
        if (json_get_string(row, "caution"))
            json_object_set_new(row, "description",
                                json_sprintf("%s. Caution: %s", json_get_string(row, "description"),
                                             json_get_string(row, "caution")));
}

static bool run_list(struct args *args, struct err *err)
{
    static const struct column columns[] = {
        {"TEMPLATE", "name"},
        {"SECRET", "secret"},
        {"BUILT IN", "builtin"},
        {"DESCRIPTION", "description"},
        {0},
    };
    json_auto_t *rows = NULL;

    if (!(is_uninitialised() ? list_builtins(&rows, err)
                             : broker_call("GET", NULL, &rows, err, "/v1/templates")))
        return false;
    if (!args_has(args, "json"))
        add_cautions(rows);
    print_row_warnings(rows);
    return print_rows(args, rows, columns, "No template is open to you.", err);
}

static bool run_show(struct args *args, struct err *err)
{
    const char *name = args->operands[0];
    AUTO(template) *template = NULL;
    json_auto_t *document = NULL;

    if (is_uninitialised())
        return template_find(args, name, &template, err) &&
               print_template(args, template_document(template), err);
    if (!check_name(name, "a template's name", err) ||
        !broker_call("GET", NULL, &document, err, "/v1/templates/%s", name))
        return false;
    warn_of_syntax(document);
    return print_template(args, document, err);
}

static bool run_remove(struct args *args, struct err *err)
{
    const char *name = args->operands[0];
    json_auto_t *removed = NULL;

    return check_name(name, "a template's name", err) &&
           broker_call("DELETE", NULL, &removed, err, "/v1/templates/%s", name) &&
           print_outcome(args, removed, err, "Removed %s. Running tasks keep their grants of it.",
                         name);
}

const struct command template_commands[] = {
    {.name = "template list",
     .summary = "List the applied and the built-in templates",
     .prints_data = true,
     .run = run_list},
    {.name = "template show",
     .operands = "NAME",
     .summary = "Print a template, to copy and change",
     .prints_data = true,
     .run = run_show},
    {.name = "template remove",
     .operands = "NAME",
     .summary = "Remove an applied template",
     .prints_data = true,
     .run = run_remove},
    {0},
};
