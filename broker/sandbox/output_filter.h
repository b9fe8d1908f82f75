/* Stands between a command's output and the user's terminal. It passes on text, and those whole
 * sequences that sequences.h allows. So the terminal is never left inside a sequence, and how it
 * would read a broken one does not matter.
 *
 *            ESC           [                final byte
 *     TEXT ------> ESCAPE ---> CONTROL -------------------------------> TEXT
 *                    |  \------------------ final byte ---------------> TEXT
 *                    | ] P X ^ _ k
 *                    \--> STRING ---------- BEL ----------------------> TEXT
 *                            \--- ESC ---> STRING_END --- \ ----------> TEXT
 *
 * CAN and SUB give up a sequence, and ESC gives it up and starts another. Text is UTF-8: any other
 * byte becomes U+FFFD, and so does a C1 control, raw or encoded. */
#pragma once

#include "broker/sandbox/sequences.h"

enum { CONTROL_SEQUENCE_MAX = 256, CONTROL_STRING_MAX = 8 << 10 };

enum output_state { OUTPUT_TEXT, OUTPUT_ESCAPE, OUTPUT_CONTROL, OUTPUT_STRING, OUTPUT_STRING_END };

/* Zeroed, it is ready. */
struct output_filter {
    struct terminal_effects effects;
    /* The terminal does not speak UTF-8, and would see a C1 control inside some characters. So
     * text is single bytes instead, and each of those controls becomes a question mark. */
    bool eight_bit;
    enum output_state state;
    char string_kind;
    /* The unfinished sequence or character. A longer one is still counted, and then dropped. */
    uint8_t held[CONTROL_STRING_MAX];
    size_t held_len;
    size_t identity_matched; /* how much of an answer to IDENTITY_QUERY the input ends with */
};

void output_filter_feed(struct output_filter *filter, struct reader in, struct buf *out);
/* Counts the terminal's answers among what it has sent. */
void output_filter_hear(struct output_filter *filter, struct reader in);
