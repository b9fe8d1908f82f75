/* The modes that a command's output switches on the user's terminal. They are kept track of, so
 * that the shell gets the terminal back as it was, and the command gets them again after `fg`.
 * Each function adds what the terminal must be sent to `out`. */
#pragma once

#include "base/buf.h"

enum { KEY_STACK_MAX = 16 };

struct mode_set {
    uint64_t switched;   /* a bit for each known private mode that is not at its default */
    unsigned screen;     /* the mode that chose the alternate screen, or 0 */
    unsigned other_keys; /* xterm's modifyOtherKeys */
    bool keypad;
};

/* The flags of kitty's keyboard protocol. The first entry is the one that cannot be popped. */
struct key_stack {
    unsigned flags[KEY_STACK_MAX], top;
};

struct terminal_modes {
    struct mode_set wanted, shown;
    /* One for each screen. The terminal's own stack gets only the entry that is in force. */
    struct key_stack keys[2];
    unsigned shown_keys;
    bool has_keyboard; /* without it, the modes that change input are only remembered */
    bool may_report;   /* a mode has been on that makes the terminal send events */
};

/* An unknown mode is left as it is. */
void modes_set_private(struct terminal_modes *modes, unsigned number, bool on, struct buf *out);
void modes_set_keypad(struct terminal_modes *modes, bool on, struct buf *out);
void modes_set_other_keys(struct terminal_modes *modes, unsigned level, struct buf *out);
void modes_push_keys(struct terminal_modes *modes, unsigned flags, struct buf *out);
void modes_pop_keys(struct terminal_modes *modes, unsigned count, struct buf *out);
/* `how` is 2 to add the flags, 3 to remove them, and anything else to replace them. */
void modes_change_keys(struct terminal_modes *modes, unsigned flags, unsigned how, struct buf *out);
/* Undoes and forgets them all. */
void modes_reset(struct terminal_modes *modes, struct buf *out);

/* The command has the keyboard from now on, and all the modes that it asked for. */
void modes_enter(struct terminal_modes *modes, struct buf *out);
/* The command loses the keyboard, and every mode goes back to its default. */
void modes_leave(struct terminal_modes *modes, struct buf *out);
