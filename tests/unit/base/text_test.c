#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* Bytes that tend to form UTF-8, the raw range and JSON's escapes, mixed with any others. */
static size_t random_bytes(unsigned *seed, uint8_t *out, size_t room)
{
    static const uint8_t likely[] = {0xEF, 0x9C, 0x80, 0x9F, 0xC3, 0xA9, 0xE2, 0,   0x1B,
                                     '\n', '"',  '\\', 'a',  '%',  0xF0, 0xED, 0xA0};
    size_t len = (size_t)rand_r(seed) % room;

    for (size_t i = 0; i < len; i++)
        out[i] =
            rand_r(seed) % 4 ? likely[(size_t)rand_r(seed) % sizeof likely] : (uint8_t)rand_r(seed);
    return len;
}

static void any_bytes_survive_json_and_percent_encoding(void **state)
{
    unsigned seed = 1;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        uint8_t bytes[24];
        size_t len = random_bytes(&seed, bytes, sizeof bytes);
        json_auto_t *sent = json_pack("[o]", json_bytes(reader_of(bytes, len)));
        json_auto_t *received = NULL;
        AUTO(buf) wire = {0};
        AUTO(buf) back = {0};
        struct err err;

        buf_add_json(&wire, sent);
        assert_null(memchr(wire.data, '\n', wire.len));
        assert_true(json_parse(reader_of(wire.data, wire.len), &received, &err));
        buf_add_json_bytes(&back, json_array_get(received, 0));
        assert_int_equal(back.len, len);
        assert_memory_equal(buf_text(&back), bytes, len);

        buf_truncate(&wire, 0);
        buf_truncate(&back, 0);
        buf_add_percent(&wire, reader_of(bytes, len), "");
        assert_true(buf_add_unpercent(&back, reader_of(wire.data, wire.len)));
        assert_int_equal(back.len, len);
        assert_memory_equal(buf_text(&back), bytes, len);
    }
}

static void the_writer_agrees_with_jansson(void **state)
{
    unsigned seed = 2;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        uint8_t bytes[24];
        json_auto_t *text = json_bytes(reader_of(bytes, random_bytes(&seed, bytes, sizeof bytes)));
        json_int_t number =
            round ? (json_int_t)(rand_r(&seed) - RAND_MAX / 2) * (round - 1) : INT64_MIN;
        json_auto_t *value =
            json_pack("{s:[O, I, f, b, b, n, [], {}], s:{s:s%}}", json_string_value(text), text,
                      number, round / 7.0, true, false, "other", "nul", "a\0b", (size_t)3);
        AUTO_FREE char *expected = json_dumps(value, JSON_COMPACT);
        AUTO(buf) written = {0};

        buf_add_json(&written, value);
        assert_string_equal(buf_text(&written), expected);
    }
}

static void printable_text_cannot_steer_a_terminal(void **state)
{
    static const char *const rows[][2] = {
        {"plain caf\xc3\xa9", "plain caf\xc3\xa9"},
        {"a\x1b[2Jb\r\n", "a\\x1b[2Jb\\x0d\\x0a"},
        {"\xc2\x9b"
         "31m",
         "\\u009b31m"},
        {"\xe2\x80\xae"
         "gnp",
         "\\u202egnp"},
        {"\xff\xc3", "\\xff\\xc3"},
        {"\xc0\x9b", "\\xc0\\x9b"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) out = {0};

        buf_add_printable(&out, rows[i][0]);
        assert_string_equal(buf_text(&out), rows[i][1]);
    }
}

static void durations_parse_or_are_refused(void **state)
{
    static const struct {
        const char *text;
        int64_t ms; /* 0: refused */
    } rows[] = {
        {"90s", 90000},
        {"1h30m", 5400000},
        {"2d", 172800000},
        {"1s500ms", 1500},
        {"", 0},
        {"5", 0},
        {"0s", 0},
        {"-5m", 0},
        {"30m1h", 0},
        {"1m1m", 0},
        {"1.5h", 5400000},
        {"5m ", 300000},
        {"30 min", 1800000},
        {".25 Hours 1s", 901000},
        {"1,5h", 0},
        {"1M", 0},
        {"1 month", 0},
        {".h", 0},
        {"1h 30", 0},
        {"3651d", 0},
        {"1ms1s", 0},
        {"99999999999h", 0},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        int64_t ms = 0;
        struct err err;

        if (duration_parse(rows[i].text, &ms, &err) != (rows[i].ms != 0) || ms != rows[i].ms)
            fail_msg("'%s' gave %lld", rows[i].text, (long long)ms);
    }
    assert_string_equal(duration_format(5400999).text, "1h30m");
    assert_string_equal(duration_format(250).text, "250ms");
    assert_string_equal(duration_format(-4).text, "0s");
}

static void times_parse_with_any_offset(void **state)
{
    static const char *const same[] = {"2030-01-01T10:00:00.123Z",
                                       "2030-01-01t11:30:00.123999+01:30",
                                       "2029-12-31 23:00:00.123-11:00"};
    static const char *const bad[] = {"2030-02-30T10:00:00Z",  "2030-01-01T10:00:00",
                                      "2030-00-01T10:00:00Z",  "2030-01-01T24:00:00Z",
                                      "2030-01-01T10:00:00Zx", ""};
    int64_t ms = 0;
    struct err err;

    (void)state;
    for (size_t i = 0; i < COUNT(same); i++) {
        assert_true(time_parse(same[i], &ms, &err));
        assert_int_equal(ms, 1893492000123);
    }
    assert_string_equal(time_format(ms).text, same[0]);
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(time_parse(bad[i], &ms, &err));
}

static void a_failed_read_consumes_nothing(void **state)
{
    struct reader in = reader_of_text("18446744073709551616"), part;
    uint64_t value;

    (void)state;
    assert_false(reader_number(&in, 10, UINT64_MAX, &value));
    assert_false(reader_take(&in, 21, &part));
    assert_false(reader_until(&in, ",", &part));
    assert_int_equal(in.left, 20);
    in = reader_of_text("fF;");
    assert_true(reader_number(&in, 16, 255, &value));
    assert_int_equal(value, 255);
    assert_true(reader_is(in, ";"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_survive_json_and_percent_encoding),
        cmocka_unit_test(the_writer_agrees_with_jansson),
        cmocka_unit_test(printable_text_cannot_steer_a_terminal),
        cmocka_unit_test(durations_parse_or_are_refused),
        cmocka_unit_test(times_parse_with_any_offset),
        cmocka_unit_test(a_failed_read_consumes_nothing),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
