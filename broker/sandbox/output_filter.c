#include "broker/sandbox/output_filter.h"

#include "base/text.h"

#define REPLACEMENT "\xEF\xBF\xBD"

enum { BEL = 0x07, SHIFT_IN = 0x0F, CAN = 0x18, SUB = 0x1A, ESC = 0x1B, DEL = 0x7F, C1_END = 0xA0 };

static void hold(struct output_filter *filter, uint8_t byte)
{
    if (filter->held_len < sizeof filter->held)
        filter->held[filter->held_len] = byte;
    filter->held_len++;
}

static void begin(struct output_filter *filter, enum output_state state)
{
    filter->state = state;
    filter->held_len = 0;
}

static struct reader held(const struct output_filter *filter)
{
    return reader_of(filter->held, filter->held_len);
}

static bool continues_character(uint8_t byte)
{
    return (byte & 0xC0) == 0x80;
}

static void take_text(struct output_filter *filter, uint8_t byte, struct buf *out)
{
    uint32_t character;

    if (filter->eight_bit) {
        buf_add_char(out, (char)byte);
        return;
    }
    hold(filter, byte);
    const uint8_t first = filter->held[0];
    if (filter->held_len < (first >= 0xF0 ? 4U : first >= 0xE0 ? 3U : first >= 0xC0 ? 2U : 1U))
        return;
    struct reader bytes = held(filter);
    if (utf8_take(&bytes, &character) && (character < DEL || character >= C1_END))
        buf_add(out, filter->held, filter->held_len);
    else
        buf_add_text(out, REPLACEMENT);
    filter->held_len = 0;
}

static void take_escape(struct output_filter *filter, uint8_t byte, struct buf *out)
{
    if (!filter->held_len && byte == '[') {
        begin(filter, OUTPUT_CONTROL);
        return;
    }
    if (!filter->held_len && strchr("]PX^_k", byte)) {
        filter->string_kind = (char)byte;
        begin(filter, OUTPUT_STRING);
        return;
    }
    hold(filter, byte);
    if (byte < '0')
        return;
    if (filter->held_len <= CONTROL_SEQUENCE_MAX)
        sequence_escape(&filter->effects, held(filter), out);
    begin(filter, OUTPUT_TEXT);
}

static void take_control(struct output_filter *filter, uint8_t byte, struct buf *out)
{
    hold(filter, byte);
    if (byte < '@')
        return;
    if (filter->held_len <= CONTROL_SEQUENCE_MAX && byte < DEL)
        sequence_control(&filter->effects, held(filter), out);
    begin(filter, OUTPUT_TEXT);
}

static void end_string(struct output_filter *filter, const char *end, struct buf *out)
{
    if (filter->held_len <= CONTROL_STRING_MAX)
        sequence_string(&filter->effects, filter->string_kind, held(filter), end, out);
    begin(filter, OUTPUT_TEXT);
}

static void take_byte(struct output_filter *filter, uint8_t byte, struct buf *out)
{
    if (filter->state == OUTPUT_TEXT && filter->held_len && !continues_character(byte)) {
        buf_add_text(out, REPLACEMENT);
        filter->held_len = 0;
    }
    if (filter->state == OUTPUT_STRING_END && byte != '\\')
        begin(filter, OUTPUT_ESCAPE);

    if (byte == CAN || byte == SUB)
        begin(filter, OUTPUT_TEXT);
    else if (filter->state == OUTPUT_STRING_END)
        end_string(filter, "\033\\", out);
    else if (filter->state == OUTPUT_STRING && byte == BEL)
        end_string(filter, "\a", out);
    else if (filter->state == OUTPUT_STRING && byte == ESC)
        filter->state = OUTPUT_STRING_END;
    else if (filter->state == OUTPUT_STRING)
        hold(filter, byte);
    else if (byte == ESC)
        begin(filter, OUTPUT_ESCAPE);
    else if (byte >= BEL && byte <= SHIFT_IN) /* they act even in the middle of a sequence */
        buf_add_char(out, (char)byte);
    else if (byte < ' ' || byte == DEL) /* among them ENQ, which asks for the answerback text */
        return;
    else if (filter->state == OUTPUT_ESCAPE)
        take_escape(filter, byte, out);
    else if (filter->state == OUTPUT_CONTROL)
        take_control(filter, byte, out);
    else
        take_text(filter, byte, out);
}

/* Most output is plain ASCII, which is copied a run at a time. */
static size_t plain_length(struct reader in)
{
    size_t len = 0;

    while (len < in.left && in.at[len] >= ' ' && in.at[len] < DEL)
        len++;
    return len;
}

void output_filter_feed(struct output_filter *filter, struct reader in, struct buf *out)
{
    struct reader plain;
    uint8_t byte;

    while (in.left) {
        if (filter->state == OUTPUT_TEXT && !filter->held_len &&
            reader_take(&in, plain_length(in), &plain))
            buf_add(out, plain.at, plain.left);
        if (reader_byte(&in, &byte))
            take_byte(filter, filter->eight_bit && byte > DEL && byte < C1_END ? '?' : byte, out);
    }
}

/* The answer is ESC [ ? NUMBERS c. */
void output_filter_hear(struct output_filter *filter, struct reader in)
{
    static const char start[] = "\033[?";
    size_t *matched = &filter->identity_matched;

    for (uint8_t byte; reader_byte(&in, &byte);) {
        if (byte == ESC) {
            *matched = 1;
        } else if (start[*matched]) {
            *matched = byte == (uint8_t)start[*matched] ? *matched + 1 : 0;
        } else if (byte != ';' && (byte < '0' || byte > '9')) {
            filter->effects.identities_due -= byte == 'c' && filter->effects.identities_due;
            *matched = 0;
        }
    }
}
