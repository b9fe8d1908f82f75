#include "broker/sandbox/terminal_modes.h"

enum { KEY_FLAGS_KNOWN = 31, KEYS_ADD = 2, KEYS_REMOVE = 3 };

enum mode_effect {
    MODE_DRAWS,   /* changes only what is shown */
    MODE_ENCODES, /* changes what keys and the mouse send */
    MODE_REPORTS, /* makes the terminal send events of its own */
};

static const struct private_mode {
    unsigned number;
    enum mode_effect effect;
    bool on_by_default;
} MODES[] = {
    {1, MODE_ENCODES},      /* application cursor keys */
    {4, MODE_DRAWS},        /* smooth scrolling */
    {5, MODE_DRAWS},        /* reverse video */
    {6, MODE_DRAWS},        /* origin at the margins */
    {7, MODE_DRAWS, true},  /* wrapping */
    {9, MODE_REPORTS},      /* mouse presses */
    {12, MODE_DRAWS},       /* blinking cursor */
    {25, MODE_DRAWS, true}, /* visible cursor */
    {45, MODE_DRAWS},       /* wrapping backwards */
    {66, MODE_ENCODES},     /* application keypad */
    {69, MODE_DRAWS},       /* left and right margins */
    {1000, MODE_REPORTS},   /* mouse buttons */
    {1002, MODE_REPORTS},   /* mouse drags */
    {1003, MODE_REPORTS},   /* all mouse motion */
    {1004, MODE_REPORTS},   /* focus */
    {1005, MODE_ENCODES},   /* the mouse in UTF-8 */
    {1015, MODE_ENCODES},   /* the mouse as urxvt has it */
    {1006, MODE_ENCODES},   /* the mouse as SGR */
    {1016, MODE_ENCODES},   /* the mouse in pixels */
    {1007, MODE_ENCODES},   /* the wheel as arrow keys */
    {2004, MODE_ENCODES},   /* bracketed paste */
    {2026, MODE_DRAWS},     /* synchronised output */
    {2027, MODE_DRAWS},     /* grapheme clusters */
    {2031, MODE_REPORTS},   /* changes of the colour scheme */
    {2048, MODE_REPORTS},   /* changes of size */
};

static void show_private(struct terminal_modes *modes, size_t index, bool switched, struct buf *out)
{
    const struct private_mode *mode = &MODES[index];
    const uint64_t bit = UINT64_C(1) << index;

    buf_printf(out, "\033[?%u%c", mode->number, switched != mode->on_by_default ? 'h' : 'l');
    modes->shown.switched = switched ? modes->shown.switched | bit : modes->shown.switched & ~bit;
    modes->may_report |= switched && mode->effect == MODE_REPORTS;
}

static void show_keypad(struct terminal_modes *modes, bool on, struct buf *out)
{
    buf_add_text(out, on ? "\033=" : "\033>");
    modes->shown.keypad = on;
}

static void show_other_keys(struct terminal_modes *modes, unsigned level, struct buf *out)
{
    if (level)
        buf_printf(out, "\033[>4;%um", level);
    else
        buf_add_text(out, "\033[>4m");
    modes->shown.other_keys = level;
}

static void show_keys(struct terminal_modes *modes, unsigned flags, struct buf *out)
{
    if (flags == modes->shown_keys)
        return;
    if (modes->shown_keys)
        buf_add_text(out, "\033[<u");
    if (flags)
        buf_printf(out, "\033[>%uu", flags);
    modes->shown_keys = flags;
    modes->may_report |= flags != 0; /* the release of a key, for one */
}

static struct key_stack *key_stack(struct terminal_modes *modes)
{
    return &modes->keys[modes->wanted.screen != 0];
}

static void update_keys(struct terminal_modes *modes, struct buf *out)
{
    const struct key_stack *stack = key_stack(modes);

    show_keys(modes, modes->has_keyboard ? stack->flags[stack->top] : 0, out);
}

/* An entry left on one screen's stack could not be popped from the other screen. */
static void show_screen(struct terminal_modes *modes, unsigned screen, struct buf *out)
{
    if (!screen == !modes->shown.screen)
        return;
    show_keys(modes, 0, out);
    buf_printf(out, "\033[?%u%c", screen ?: modes->shown.screen, screen ? 'h' : 'l');
    modes->shown.screen = screen;
}

void modes_set_private(struct terminal_modes *modes, unsigned number, bool on, struct buf *out)
{
    if (number == 47 || number == 1047 || number == 1049) {
        modes->wanted.screen = on ? number : 0;
        show_screen(modes, modes->wanted.screen, out);
        update_keys(modes, out);
    }
    if (number == 1048) /* saves or restores the cursor, and is no state */
        buf_add_text(out, on ? "\033[?1048h" : "\033[?1048l");
    for (size_t i = 0; i < COUNT(MODES); i++) {
        if (MODES[i].number != number)
            continue;
        const bool switched = on != MODES[i].on_by_default;
        modes->wanted.switched &= ~(UINT64_C(1) << i);
        modes->wanted.switched |= (uint64_t)switched << i;
        if (modes->has_keyboard || MODES[i].effect == MODE_DRAWS)
            show_private(modes, i, switched, out);
    }
}

void modes_set_keypad(struct terminal_modes *modes, bool on, struct buf *out)
{
    modes->wanted.keypad = on;
    if (modes->has_keyboard)
        show_keypad(modes, on, out);
}

void modes_set_other_keys(struct terminal_modes *modes, unsigned level, struct buf *out)
{
    modes->wanted.other_keys = level;
    if (modes->has_keyboard)
        show_other_keys(modes, level, out);
}

void modes_push_keys(struct terminal_modes *modes, unsigned flags, struct buf *out)
{
    struct key_stack *stack = key_stack(modes);

    if (stack->top + 1 < KEY_STACK_MAX)
        stack->top++;
    stack->flags[stack->top] = flags & KEY_FLAGS_KNOWN;
    update_keys(modes, out);
}

void modes_pop_keys(struct terminal_modes *modes, unsigned count, struct buf *out)
{
    struct key_stack *stack = key_stack(modes);

    if (count > stack->top)
        *stack = (struct key_stack){0};
    else
        stack->top -= count;
    update_keys(modes, out);
}

void modes_change_keys(struct terminal_modes *modes, unsigned flags, unsigned how, struct buf *out)
{
    struct key_stack *stack = key_stack(modes);
    unsigned *now = &stack->flags[stack->top];

    flags &= KEY_FLAGS_KNOWN;
    *now = how == KEYS_ADD ? *now | flags : how == KEYS_REMOVE ? *now & ~flags : flags;
    update_keys(modes, out);
}

static void show_set(struct terminal_modes *modes, struct mode_set set, struct buf *out)
{
    show_screen(modes, set.screen, out);
    for (size_t i = 0; i < COUNT(MODES); i++)
        if ((set.switched ^ modes->shown.switched) >> i & 1)
            show_private(modes, i, set.switched >> i & 1, out);
    if (set.keypad != modes->shown.keypad)
        show_keypad(modes, set.keypad, out);
    if (set.other_keys != modes->shown.other_keys)
        show_other_keys(modes, set.other_keys, out);
    update_keys(modes, out);
}

void modes_reset(struct terminal_modes *modes, struct buf *out)
{
    modes->wanted = (struct mode_set){0};
    memset(modes->keys, 0, sizeof modes->keys);
    show_set(modes, modes->wanted, out);
}

void modes_enter(struct terminal_modes *modes, struct buf *out)
{
    modes->has_keyboard = true;
    show_set(modes, modes->wanted, out);
}

void modes_leave(struct terminal_modes *modes, struct buf *out)
{
    modes->has_keyboard = false;
    show_set(modes, (struct mode_set){0}, out);
}
