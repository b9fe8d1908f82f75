/* Makes one value of a package manager's settings fit for a sandbox. */
#pragma once

#include "base/json.h"

struct scrubber {
    const json_t *knowledge; /* schemas/sandbox/packages.json */
    const json_t *tool;      /* one of its `tools` */
    const char *expands;     /* NULL, "${NAME}", or "$NAME" for both forms */
    bool is_trusted;         /* no agent can have written the text, to be shown a variable */
    struct buf withheld;     /* the last variable that a value still needs, and did not get */
};

/* Appends the text with the host's variables filled in, since the sandbox will lack them, and each
 * URL without user, password, query and known kinds of token in its path. A variable whose name
 * says that it is a secret is not filled in. */
void scrub_text(struct scrubber *scrubber, const char *text, struct buf *out);
