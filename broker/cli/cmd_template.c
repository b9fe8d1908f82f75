/* chit template list, show and remove, and the table of all `template` commands. */
#include "broker/cli/template_cli.h"

#include "base/json.h"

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
    const char *name;
    json_t *document;

    json_object_foreach (builtins, name, document) {
        AUTO(template) *template = NULL;

        if (!template_parse(document, &template, err))
            return false;
        json_array_append_new(rows,
                              json_pack("{s:s, s:s, s:s?, s:s, s:b}", "name", name, "description",
                                        json_get_string(document, "description"), "secret",
                                        template_secret(template), "digest",
                                        template_digest(template), "builtin", true));
    }
    *out = MOVE(rows);
    return true;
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

#define SINCE_FLAG                                                                                 \
    {                                                                                              \
        "since", "TIME", "use only tasks begun since then: 7d, a date or RFC 3339"                 \
    }

static const struct flag apply_flags[] = {
    {"dry-run", NULL, "change nothing; show the difference and its effect on recorded requests"},
    SINCE_FLAG,
    {0},
};

static const struct flag check_flags[] = {{"strict", NULL, "fail on a warning too"}, {0}};

static const struct flag explain_flags[] = {
    {"with", "GRANT", "another grant of the same task", true},
    {"task", "ID", "the value of ${task} (default " SAMPLE_TASK ")"},
    {0},
};

static const struct flag suggest_flags[] = {
    SINCE_FLAG,
    {"from", "PLACE", "read an export, a database file or the fleet's log"},
    {0},
};

const struct command template_commands[] = {
    {.name = "template apply",
     .operands = "FILE...",
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .summary = "Add or replace templates, all or none",
     .details = "Each file is checked first, as 'template check' does; '-' is standard input. A "
                "template takes the place of a built-in one of the same name. Running tasks keep "
                "the version that they were granted, and are listed.",
     .flags = apply_flags,
     .prints_data = true,
     .run = run_template_apply},
    {.name = "template check",
     .operands = "FILE...",
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .summary = "Check templates and run their examples, with no broker",
     .details = "It also warns of what is broader than it looks, and of rules that can never "
                "match. It exits with 1 if a file is invalid or an example fails.",
     .flags = check_flags,
     .prints_data = true,
     .run = run_template_check},
    {.name = "template list",
     .summary = "List the applied and the built-in templates",
     .prints_data = true,
     .run = run_list},
    {.name = "template show",
     .operands = "NAME",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Print a template, to copy and change",
     .prints_data = true,
     .run = run_show},
    {.name = "template remove",
     .operands = "NAME",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Remove an applied template",
     .prints_data = true,
     .run = run_remove},
    {.name = "template explain",
     .operands = "GRANT REQUEST...",
     .min_operands = 2,
     .max_operands = OPERANDS_ANY,
     .summary = "Show the verdict on a request and the deciding rule, with no broker",
     .details = "A file may stand in the place of the grant's name. It exits with 0 if the request "
                "is allowed, and with 1 if not. A request is one of:\n\n"
                "  METHOD URL                 websocket URL\n"
                "  MOVE URL PATH              (or COPY; PATH is the destination)\n"
                "  fetch REPO                 push REPO REF...   (:REF deletes)\n"
                "  query FIELD...             mutation FIELD...\n"
                "  read s3://BUCKET/KEY       (or list, write, delete)\n"
                "  aws SERVICE:ACTION\n\n"
                "For example:\n\n"
                "  chit template explain github-push:repo=acme/api push acme/api main\n"
                "  chit template explain api.json GET https://api.example.com/v1/things",
     .flags = explain_flags,
     .prints_data = true,
     .run = run_template_explain},
    {.name = "template suggest",
     .operands = "NAME",
     .min_operands = 1,
     .max_operands = 1,
     .summary = "Print the narrowest template that allows what the log shows was used",
     .details = "The unused rules and the refusals go to standard error.\n\n"
                "  chit template suggest push-branch --since 30d > narrower.json\n"
                "  chit template apply --dry-run narrower.json",
     .flags = suggest_flags,
     .prints_data = true,
     .run = run_template_suggest},
    {0},
};
