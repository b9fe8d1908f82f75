#include "base/command/command.h"

#include "base/json.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { WORDS_MAX = 10 };

static struct buf seen;

static bool note(struct args *args, struct err *err)
{
    (void)err;
    buf_add_json(&seen, args->flags);
    for (char **operand = args->operands; *operand; operand++)
        buf_printf(&seen, " %s", *operand);
    args->status = 7;
    return true;
}

static const struct flag flags[] = {
    {"name", "NAME", "one"}, {"grant", "GRANT", "many", true, 'g'}, {"all", NULL, "switch"}, {0}};
static const struct command commands[] = {
    {"thing add", "A [B]", "add", NULL, flags, true, false, note},
    {"run", "COMMAND...", "run", NULL, flags, false, true, note},
    {"pick", "[a | b [C]]", "pick", NULL, NULL, false, false, note},
    {0},
};
static const struct command *const lists[] = {commands, NULL};
static const struct program program = {"test", "a test", NULL, lists};

static void parses_or_exits_with_2(void **state)
{
    static const char *const rows[][2] = {
        {"thing add a", "{} a"},
        {"thing add --name x a --all - --json", "{\"name\":\"x\",\"all\":true,\"json\":true} a -"},
        {"thing add a -g 1 --grant=k=v -g=3", "{\"grant\":[\"1\",\"k=v\",\"3\"]} a"},
        {"thing add --name= -- --all --", "{\"name\":\"\"} --all --"},
        {"thing add a --name=--all", "{\"name\":\"--all\"} a"},
        {"run --all sh --help -- -c", "{\"all\":true} sh --help -- -c"},
        {"run -- --all", "{} --all"},
        {"pick", "{}"},
        {"pick b c", "{} b c"},
        {"pick b c d"},
        {"thing add"},
        {"thing add a b c"},
        {"thing add a --name"},
        {"thing add a --name --all"},
        {"thing add a --name x --name y"},
        {"thing add a --all=1"},
        {"thing add a --nam x"},
        {"thing add a -grant"},
        {"run --json x"},
        {"thing"},
        {"thing ad a"},
        {"add a"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *line = strdup(rows[i][0]);
        char *argv[WORDS_MAX + 1] = {"test"}, *rest = line;
        int argc = 1;

        while (rest && argc < WORDS_MAX)
            argv[argc++] = strsep(&rest, " ");
        assert_int_equal(program_main(program, argc, argv), rows[i][1] ? 7 : 2);
        assert_string_equal(buf_text(&seen), rows[i][1] ? rows[i][1] : "");
        buf_drop(&seen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(parses_or_exits_with_2)};

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
