/* The sandbox never holds the user's terminal. It gets one of its own, and this relays. */
#pragma once

#include "base/buf.h"

#include <poll.h>
#include <termios.h>

struct terminal {
    int master, slave; /* -1 if none of the standard streams is a terminal */
    int outer;         /* the standard stream that shows the output */
    bool reading, raw;
    struct termios saved;
    struct buf typed; /* not yet taken by the sandbox */
};

enum { TERMINAL_POLLS = 2 };

MUST_USE bool terminal_open(struct terminal *terminal, struct err *err);
/* Shows what is left of the output, and restores the user's terminal. */
void terminal_drop(struct terminal *terminal);
/* In the new process: replaces each standard stream that is a terminal. */
MUST_USE bool terminal_enter(const struct terminal *terminal);
void terminal_resize(const struct terminal *terminal);

void terminal_polls(const struct terminal *terminal, struct pollfd polls[TERMINAL_POLLS]);
void terminal_relay(struct terminal *terminal, const struct pollfd polls[TERMINAL_POLLS]);
