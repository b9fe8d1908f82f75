/* Whatever a package manager's file holds, it is refused, or filtered and written without a fault.
 * The first byte picks the syntax. */
#include "broker/sandbox/embedded.h"
#include "broker/sandbox/packages/allow_list.h"
#include "broker/sandbox/packages/syntax.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"npmrc", "ini",  "env", "yarnrc",
                                        "toml",  "yaml", "xml", "json"};
    static json_t *knowledge, *tool;
    json_auto_t *tree = NULL, *again = NULL;
    AUTO(buf) copy = {0};
    struct err err;

    if (!knowledge) {
        knowledge = embedded_load("packages");
        tool = json_pack("{s:[s], s:s}", "kept", "*", "separators", ",");
    }
    const struct file_syntax *syntax = size ? syntax_find(names[data[0] % COUNT(names)]) : NULL;
    if (!syntax || !syntax_read(syntax, reader_of(data + 1, size - 1), &tree, &err))
        return 0;
    struct scrubber scrubber = {knowledge, tool, "$NAME"};
    json_auto_t *kept = allow_list_filter(&scrubber, tree, NULL);
    buf_drop(&scrubber.withheld);
    syntax->write(kept, &copy);
    (void)!syntax_read(syntax, reader_of_text(buf_text(&copy)), &again, &err);
    return 0;
}
