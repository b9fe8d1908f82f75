/* Whatever a command prints, and however it is split, the terminal gets the same: UTF-8 without C1
 * controls, strings only of the known kinds, and no sequence left open. */
#include "base/text.h"
#include "broker/sandbox/output_filter.h"

static void check_string(struct reader in)
{

    if (reader_skip(&in, "_") || reader_skip(&in, "^") || reader_skip(&in, "X"))
        abort();
    if (reader_skip(&in, "P") && !reader_skip(&in, "$q") && !reader_skip(&in, "+q"))
        abort();
}

static void check_command(struct reader in)
{
    uint64_t number;

    if (reader_skip(&in, "]") &&
        (!reader_number(&in, 10, 777, &number) || number == 50 || number == 52))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct output_filter whole = {.effects.modes.has_keyboard = size % 2}, split = whole;
    struct output_filter again = whole;
    AUTO(buf) out = {0}, out_split = {0}, out_again = {0};
    uint32_t character;

    output_filter_feed(&whole, reader_of(data, size), &out);
    for (size_t i = 0; i < size; i++)
        output_filter_feed(&split, reader_of(data + i, 1), &out_split);
    if (!text_equal(buf_text(&out), buf_text(&out_split)) || strlen(buf_text(&out)) != out.len)
        abort();
    output_filter_hear(&whole, reader_of(data, size));
    modes_leave(&whole.effects.modes, &out);
    for (struct reader in = reader_of_text(buf_text(&out)); in.left;) {
        if (!utf8_take(&in, &character) || character == 5 ||
            (character >= 0x7F && character < 0xA0))
            abort();
        if (character == '\033') {
            check_string(in);
            check_command(in);
        }
    }

    /* A second filter stands for the terminal, which must end up with no mode on. */
    output_filter_feed(&again, reader_of_text(buf_text(&out)), &out_again);
    const struct terminal_modes *left = &again.effects.modes;
    if (again.state != OUTPUT_TEXT || again.held_len || left->wanted.switched ||
        left->wanted.screen || left->wanted.keypad || left->wanted.other_keys ||
        left->keys[0].top || left->keys[1].top)
        abort();
    return 0;
}
