#include "broker/sandbox/sequences.h"

#include "base/text.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define INTERMEDIATES " !\"#$%&'()*+,-./"

enum { NUMBERS_MAX = 32, NUMBER_MAX = 65535, OTHER_KEYS = 4, OTHER_KEYS_MAX = 3, INSERT_MODE = 4 };

enum sequence_verdict { SEQUENCE_DROPPED, SEQUENCE_DRAWS, SEQUENCE_ASKS };

/* CSI, taken apart. */
struct control_sequence {
    char name[5]; /* the private mark, the intermediates and the final byte, such as "?$p" */
    struct reader parameters;
    unsigned numbers[NUMBERS_MAX];
    size_t count; /* 0 if the parameters are not plain numbers; an empty one is the number 0 */
};

static bool has_only(struct reader text, const char *set)
{
    (void)reader_span(&text, set);
    return !text.left;
}

/* A question is passed on only if the command will be the one to read the answer. */
static bool admit(struct terminal_effects *effects, enum sequence_verdict verdict)
{
    if (verdict != SEQUENCE_ASKS)
        return verdict == SEQUENCE_DRAWS;
    effects->asked |= effects->modes.has_keyboard;
    return effects->modes.has_keyboard;
}

void sequence_escape(struct terminal_effects *effects, struct reader body, struct buf *out)
{
    AUTO_FREE char *name = xstrndup((const char *)body.at, body.left);

    if (TEXT_IN(name, "=", ">"))
        modes_set_keypad(&effects->modes, *name == '=', out);
    if (text_equal(name, "c"))
        modes_reset(&effects->modes, out);
    if (TEXT_IN(name, "c", "6", "7", "8", "9", "D", "E", "H", "M", "g", "(0", "(A", "(B", ")0",
                ")A", ")B", "#3", "#4", "#5", "#6", "#8"))
        buf_printf(out, "\033%s", name);
}

static size_t parse_numbers(struct reader in, unsigned numbers[NUMBERS_MAX])
{
    size_t count = 0;

    do {
        struct reader digits = reader_span(&in, DIGITS);
        uint64_t number = 0;

        if (count == NUMBERS_MAX ||
            (digits.left && !reader_number(&digits, 10, NUMBER_MAX, &number)))
            return 0;
        numbers[count++] = (unsigned)number;
    } while (reader_skip(&in, ";"));
    return in.left ? 0 : count;
}

static bool parse_control(struct reader body, struct control_sequence *out)
{
    const struct reader mark = reader_span(&body, "<=>?");

    out->parameters = reader_span(&body, DIGITS ":;");
    struct reader final = body;
    (void)reader_span(&final, INTERMEDIATES);
    if (mark.left > 1 || final.left != 1 || mark.left + body.left >= sizeof out->name)
        return false;
    memcpy(out->name, mark.at, mark.left);
    memcpy(out->name + mark.left, body.at, body.left);
    out->count = parse_numbers(out->parameters, out->numbers);
    return true;
}

static enum sequence_verdict judge_control(const struct control_sequence *control)
{
    enum { ANY = -1 };
    /* No answer to these holds text that the command chose, as a report of the title would. */
    static const struct {
        const char *name;
        int number;
    } questions[] = {
        {"c", 0},    {">c", 0},    {"=c", 0}, {">q", 0},          /* identity and version */
        {"n", 5},    {"n", 6},     {"?n", 6}, {"?n", 996},        /* status, cursor, scheme */
        {"$p", ANY}, {"?$p", ANY}, {"?u", 0}, {"?m", OTHER_KEYS}, /* modes */
        {"t", 14},   {"t", 15},    {"t", 16}, {"t", 18},          {"t", 19}, /* sizes */
    };
    const char *name = control->name;
    const unsigned first = control->numbers[0];

    if (!name[1] && strchr("@ABCDEFGHIJKLMPSTXZ`abdefgjkmrsu", *name))
        return SEQUENCE_DRAWS;
    if (TEXT_IN(name, " @", " A", " q", "!p", "\"q", "#{", "#}", "$r", "$t", "$v", "$x", "$z", "?J",
                "?K"))
        return SEQUENCE_DRAWS;
    if (TEXT_IN(name, "h", "l") && control->count == 1 && first == INSERT_MODE)
        return SEQUENCE_DRAWS;
    /* These save and restore the title. Some terminals take a fourth number for a new command. */
    if (text_equal(name, "t") && control->count && control->count <= 3 &&
        (first == 22 || first == 23) && control->numbers[1] <= 2 && control->numbers[2] <= 10)
        return SEQUENCE_DRAWS;
    for (size_t i = 0; i < COUNT(questions) && control->count == 1; i++)
        if (text_equal(name, questions[i].name) &&
            (questions[i].number == ANY || questions[i].number == (int)first))
            return SEQUENCE_ASKS;
    return SEQUENCE_DROPPED;
}

static void switch_modes(struct terminal_modes *modes, const struct control_sequence *control,
                         struct buf *out)
{
    const char *name = control->name;
    const unsigned first = control->numbers[0], second = control->numbers[1];

    if (TEXT_IN(name, "?h", "?l"))
        for (size_t i = 0; i < control->count; i++)
            modes_set_private(modes, control->numbers[i], name[1] == 'h', out);
    else if (text_equal(name, ">m") && (first == OTHER_KEYS || !control->parameters.left))
        modes_set_other_keys(modes, second <= OTHER_KEYS_MAX ? second : 0, out);
    else if (text_equal(name, ">u"))
        modes_push_keys(modes, first, out);
    else if (text_equal(name, "<u"))
        modes_pop_keys(modes, first ?: 1, out);
    else if (text_equal(name, "=u"))
        modes_change_keys(modes, first, second, out);
}

void sequence_control(struct terminal_effects *effects, struct reader body, struct buf *out)
{
    struct control_sequence control = {0};

    if (!parse_control(body, &control))
        return;
    if (admit(effects, judge_control(&control))) {
        effects->identities_due += text_equal(control.name, "c");
        buf_add_text(out, "\033[");
        buf_add(out, body.at, body.left);
    } else if (control.count) {
        switch_modes(&effects->modes, &control, out);
    }
}

/* Other keys of kitty's notifications ask for a report when one is clicked or closed. */
static bool is_plain_notification(struct reader in)
{
    struct reader keys, key;

    if (!reader_until(&in, ";", &keys))
        return false;
    while (reader_field(&keys, ':', &key)) {
        if (reader_is(key, "p=title") || reader_is(key, "p=body") || reader_is(key, "a=focus"))
            continue;
        if (!(reader_skip(&key, "i=") || reader_skip(&key, "d=") || reader_skip(&key, "e=")) ||
            !has_only(key, DIGITS LETTERS "_-"))
            return false;
    }
    return true;
}

/* OSC. */
static enum sequence_verdict judge_command(struct reader in)
{
    uint64_t number;

    if (!reader_number(&in, 10, NUMBER_MAX, &number) || (in.left && !reader_skip(&in, ";")))
        return SEQUENCE_DROPPED;
    switch (number) {
    case 0 ... 2: /* the title; to rxvt, a question mark asks for it */
        return reader_is(in, "?") ? SEQUENCE_DROPPED : SEQUENCE_DRAWS;
    case 8: /* a hyperlink */
        return SEQUENCE_DRAWS;
    case 4: /* colours */
    case 10 ... 12:
    case 17:
    case 19:
    case 104:
    case 110 ... 112:
    case 117:
    case 119:
        if (!has_only(in, DIGITS LETTERS ";:/#.? "))
            return SEQUENCE_DROPPED;
        return memchr(in.at, '?', in.left) ? SEQUENCE_ASKS : SEQUENCE_DRAWS;
    case 9: /* a notification or progress; to ConEmu, other numbers are commands */
        return reader_skip(&in, "4;") || !reader_span(&in, DIGITS).left ||
                       (in.left && reader_peek(&in) != ';')
                   ? SEQUENCE_DRAWS
                   : SEQUENCE_DROPPED;
    case 99:
        return is_plain_notification(in) ? SEQUENCE_DRAWS : SEQUENCE_DROPPED;
    case 133: /* a prompt's marks; their options can switch on reports of clicks */
        return has_only(in, "ABCD;" DIGITS) ? SEQUENCE_DRAWS : SEQUENCE_DROPPED;
    case 777:
        return reader_skip(&in, "notify;") ? SEQUENCE_DRAWS : SEQUENCE_DROPPED;
    default:
        return SEQUENCE_DROPPED;
    }
}

/* DCS. Terminals have echoed a setting's name that they did not know, so only three are asked. */
static enum sequence_verdict judge_device_string(struct reader in)
{
    if (reader_is(in, "$qm") || reader_is(in, "$q q") || reader_is(in, "$qr"))
        return SEQUENCE_ASKS;
    if (!reader_skip(&in, "+q"))
        return SEQUENCE_DROPPED;
    /* The names of terminfo capabilities, in hexadecimal. */
    for (struct reader name, pair; reader_field(&in, ';', &name);)
        for (uint64_t byte; name.left;)
            if (!reader_take(&name, 2, &pair) || !reader_number(&pair, 16, '~', &byte) ||
                pair.left || byte <= ' ')
                return SEQUENCE_DROPPED;
    return SEQUENCE_ASKS;
}

static bool is_printable(struct reader in)
{
    for (uint32_t character; in.left;)
        if (!utf8_take(&in, &character) || character < ' ' ||
            (character >= 0x7F && character < 0xA0))
            return false;
    return true;
}

void sequence_string(struct terminal_effects *effects, char kind, struct reader body,
                     const char *end, struct buf *out)
{
    const enum sequence_verdict verdict = kind == ']'   ? judge_command(body)
                                          : kind == 'P' ? judge_device_string(body)
                                          : kind == 'k' ? SEQUENCE_DRAWS /* a title, to screen */
                                                        : SEQUENCE_DROPPED;

    if (is_printable(body) && admit(effects, verdict))
        buf_printf(out, "\033%c%.*s%s", kind, (int)body.left, (const char *)body.at,
                   kind == ']' ? end : "\033\\");
}
