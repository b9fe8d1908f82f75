/* The list of control sequences that may reach the user's terminal. Each function takes one whole
 * sequence without its introducer and terminator, and adds to `out` what is allowed of it. */
#pragma once

#include "broker/sandbox/terminal_modes.h"

/* Every terminal answers this question, and answers in order. So once the answer has come, so has
 * all that was asked for before. */
#define IDENTITY_QUERY "\033[c"

/* What the sequences so far have done to the terminal. */
struct terminal_effects {
    struct terminal_modes modes;
    bool asked;              /* it was sent a question */
    uint64_t identities_due; /* answers to IDENTITY_QUERY that have not come yet */
};

void sequence_escape(struct terminal_effects *effects, struct reader body, struct buf *out);
void sequence_control(struct terminal_effects *effects, struct reader body, struct buf *out);
/* `kind` is the byte after the opening ESC. `end` is BEL or ST: a reply ends as its question did.
 */
void sequence_string(struct terminal_effects *effects, char kind, struct reader body,
                     const char *end, struct buf *out);
