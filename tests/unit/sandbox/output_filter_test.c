#include "broker/sandbox/output_filter.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define CSI "\033["
#define OSC "\033]"
#define DCS "\033P"
#define ST "\033\\"
#define BAD "\xEF\xBF\xBD"

static void feed(struct output_filter *filter, struct reader in, size_t step, struct buf *out)
{
    for (struct reader piece; in.left && reader_take(&in, step < in.left ? step : in.left, &piece);)
        output_filter_feed(filter, piece, out);
}

/* However the input is split into reads. */
static void check(const char *in, bool has_keyboard, const char *expected)
{
    for (size_t step = 1; step <= strlen(in); step += 1 + step / 8) {
        struct output_filter filter = {.effects.modes.has_keyboard = has_keyboard};
        AUTO(buf) out = {0};

        feed(&filter, reader_of_text(in), step, &out);
        assert_string_equal(buf_text(&out), expected);
    }
}

static const char *const DRAWING[] = {
    "text\t\r\n\a\b \xC3\x9D \xE2\x9C\xB3 \xF0\x9F\x98\x80",
    CSI "1;38;2;1;2;3m" CSI "4:3m" CSI "m",
    CSI "2J" CSI "10;20H" CSI "1;24r" CSI "5 q" CSI "4h" CSI "22;0;0t" CSI "!p",
    "\0337\0338\033M\033(0q\033(B\016\017",
    CSI "?1049h" CSI "?25l" CSI "?2026h" CSI "?2026l" CSI "?1049l",
    OSC "0;\xE2\x9C\xB3 title\a" OSC "2;" ST "\033kname" ST,
    OSC "8;id=1;https://a.test/?q" ST "link" OSC "8;;" ST,
    OSC "4;1;rgb:ff/00/00\a" OSC "104\a" OSC "133;D;0\a",
    OSC "9;3 tests failed\a" OSC "9;4;1;50\a" OSC "777;notify;a;b\a" OSC "99;i=1:p=body;b" ST,
};
static const char *const NEEDING_THE_KEYBOARD[] = {
    CSI "c" CSI ">c" CSI ">0q" CSI "6n" CSI "?2026$p" CSI "?u" CSI "18t" CSI "?4m",
    OSC "11;?\a" OSC "4;1;?" ST DCS "$q q" ST DCS "+q544e;436f" ST,
    CSI "?1h\033=" CSI "?1003h" CSI "?1006h" CSI "?1004h" CSI "?2004h",
    CSI ">4;2m" CSI ">4m" CSI ">1u" CSI "<u",
};
static const char *const FORBIDDEN[] = {
    OSC "52;c;aGk=\a",
    OSC "52;c;?" ST,
    OSC "0052;;aGk=\a",
    OSC "5\n2;c;aGk=\a",
    OSC " 52;c;aGk=\a",
    OSC "4294967348;c;aGk=\a",
    "\033\177\001]52;c;aGk=\a",
    OSC "0;title" OSC "52;c;aGk=\a",
    OSC "0;title\xC2\x9C\xC2\x9D"
        "52;c;aGk=\a",
    OSC "8;;\x9C\x9D"
        "52;c;aGk=\a",
    CSI "1" OSC "52;c;aGk=\a",
    DCS "tmux;\033" OSC "52;c;aGk=\a" ST,
    DCS OSC "52;c;aGk=\a" ST,
    DCS "]52;c;aG" ST DCS "k=" ST,
    OSC "5522;type=write" ST OSC "5113;ac=send" ST "\033_Gt=f;L2V0Yw==" ST DCS "@kitty-cmd{}" ST,
    OSC "1337;Copy=:aGk=\a" OSC "1337;File=:aGk=\a" OSC "50;CopyToClipboard=\a",
    OSC "9;7;calc\a" OSC "99;a=report;b" ST OSC "133;A;click_events=1\a" OSC "7;file:///\a",
    CSI "21t" CSI "20t" CSI "22;0;0;21t" OSC "2;?\a" OSC "50;?\a\005\033Z" CSI "x",
    DCS "$qrm -r" ST DCS "+q0a6c730a" ST DCS "1;1|17/6c73" ST DCS "1000p" ST,
    CSI "5i" CSI "2h" CSI "12l" CSI "?2l" CSI "?1001h" CSI "?9001h" CSI "?1000r" CSI "?5522h",
    "\033%@\033 G" CSI "1;1'z" CSI "61\"p" CSI ">1;2m" CSI "?>1m" CSI "1 2m",
    OSC "0;cancelled\030",
};

static void passes_what_programs_need(UNUSED void **state)
{
    for (size_t i = 0; i < COUNT(DRAWING); i++) {
        check(DRAWING[i], true, DRAWING[i]);
        check(DRAWING[i], false, DRAWING[i]);
    }
    for (size_t i = 0; i < COUNT(NEEDING_THE_KEYBOARD); i++) {
        check(NEEDING_THE_KEYBOARD[i], true, NEEDING_THE_KEYBOARD[i]);
        check(NEEDING_THE_KEYBOARD[i], false, "");
    }
    check(CSI "?1000;9001;1006h", true, CSI "?1000h" CSI "?1006h");
    check(CSI "1\n;2H", true, "\n" CSI "1;2H");
}

static void drops_all_else_and_goes_on(UNUSED void **state)
{
    for (size_t i = 0; i < COUNT(FORBIDDEN); i++) {
        AUTO(buf) in = {0};

        buf_printf(&in, "a%sb", FORBIDDEN[i]);
        check(in.data, true, "ab");
    }
}

static void c1_controls_and_broken_text_are_replaced(UNUSED void **state)
{
    check("\x9D"
          "52;c;?\x9C",
          true, BAD "52;c;?" BAD);
    check("\xC2\x9Dx", true, BAD "x");
    check("\xE0\x82\x9Dx", true, BAD "x");
    check("\xC0\x9B]", true, BAD "]");
    check("\xC2\001\x9D", true, BAD BAD);
    check("\xE2\x9C" CSI "m", true, BAD CSI "m");
}

static void a_sequence_past_the_limit_is_dropped(UNUSED void **state)
{
    AUTO(buf) title = {0}, colour = {0};

    buf_printf(&title, OSC "0;%0*d\a", CONTROL_STRING_MAX - 2, 0);
    check(title.data, true, title.data);
    buf_truncate(&title, 0);
    buf_printf(&title, OSC "0;%0*d\ax", CONTROL_STRING_MAX - 1, 0);
    check(title.data, true, "x");
    buf_printf(&colour, CSI "%0*dmx", CONTROL_SEQUENCE_MAX, 0);
    check(colour.data, true, "x");
}

static void modes_are_undone_and_done_again(UNUSED void **state)
{
    static const char *const rows[][3] = {
        {CSI "?1003h" CSI "?1003l", "", ""},
        {CSI "?25l" CSI "?2004h", CSI "?25h" CSI "?2004l", CSI "?25l" CSI "?2004h"},
        {"\033=" CSI ">4;2m", "\033>" CSI ">4m", "\033=" CSI ">4;2m"},
        {CSI ">1u" CSI ">3u" CSI ">7u" CSI "<u", CSI "<u", CSI ">3u"},
        {CSI "=1u" CSI "=8;2u", CSI "<u", CSI ">9u"},
        {CSI ">1u" CSI "<99u", "", ""},
        {CSI ">1u" CSI "?1049h" CSI ">2u", CSI "<u" CSI "?1049l", CSI "?1049h" CSI ">2u"},
        {CSI "?1049h" CSI ">2u" CSI "?1049l", "", ""},
        {CSI "?1000h\033c", "", ""},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct output_filter filter = {.effects.modes.has_keyboard = true};
        AUTO(buf) shown = {0}, undone = {0}, redone = {0};

        output_filter_feed(&filter, reader_of_text(rows[i][0]), &shown);
        modes_leave(&filter.effects.modes, &undone);
        modes_enter(&filter.effects.modes, &redone);
        assert_string_equal(buf_text(&undone), rows[i][1]);
        assert_string_equal(buf_text(&redone), rows[i][2]);
    }
}

static void answers_are_counted(UNUSED void **state)
{
    struct output_filter filter = {.effects.modes.has_keyboard = true};
    AUTO(buf) out = {0};

    output_filter_feed(&filter, reader_of_text(CSI "c" CSI "0c" CSI ">c"), &out);
    output_filter_hear(&filter, reader_of_text("c" CSI ">1;2c" CSI "?1u" CSI "?6"));
    assert_int_equal(filter.effects.identities_due, 2);
    output_filter_hear(&filter, reader_of_text("2;22c"));
    assert_int_equal(filter.effects.identities_due, 1);
    output_filter_hear(&filter, reader_of_text("\033" CSI "?6c" CSI "?6c"));
    assert_int_equal(filter.effects.identities_due, 0);
}

static size_t pick(uint64_t *seed, size_t count)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*seed >> 33) % count;
}

/* Dropping one sequence must never join its neighbours into another. */
static void any_splice_gives_output_that_passes_unchanged(UNUSED void **state)
{
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        struct output_filter first = {0}, second = {0};
        AUTO(buf) in = {0}, once = {0}, twice = {0};

        for (int piece = 0; piece < 8; piece++) {
            const char *text = pick(&seed, 2) ? FORBIDDEN[pick(&seed, COUNT(FORBIDDEN))]
                                              : DRAWING[pick(&seed, COUNT(DRAWING))];
            text += pick(&seed, 2) ? pick(&seed, strlen(text)) : 0;
            buf_add(&in, text, 1 + pick(&seed, strlen(text)));
        }
        feed(&first, buf_reader(&in), 1 + pick(&seed, 16), &once);
        output_filter_feed(&second, reader_of_text(buf_text(&once)), &twice);
        assert_string_equal(buf_text(&once), buf_text(&twice));
        assert_null(strstr(buf_text(&once), OSC "52"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_what_programs_need),
        cmocka_unit_test(drops_all_else_and_goes_on),
        cmocka_unit_test(c1_controls_and_broken_text_are_replaced),
        cmocka_unit_test(a_sequence_past_the_limit_is_dropped),
        cmocka_unit_test(modes_are_undone_and_done_again),
        cmocka_unit_test(answers_are_counted),
        cmocka_unit_test(any_splice_gives_output_that_passes_unchanged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
