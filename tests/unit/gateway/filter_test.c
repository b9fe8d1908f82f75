#include "tests/unit/gateway/support.h"

#include "broker/gateway/body/cut_filter.h"

#include <zlib.h>

/* It overlaps itself, which is the hard case for holding back. */
static const char secret[] = "abaabac";

static void add_compressed(struct buf *out, struct reader text)
{
    uLongf len = compressBound(text.left);
    char *room = buf_reserve(out, len);

    if (room && compress((Bytef *)room, &len, text.at, text.left) == Z_OK)
        buf_grew(out, len);
}

static void add_random_text(struct buf *text, size_t len)
{
    while (text->len < len) {
        if (pick(8) == 0)
            buf_add(text, secret, 1 + pick(strlen(secret)));
        buf_add_char(text, "abc"[pick(3)]);
    }
}

static void masking_does_not_depend_on_the_pieces(void **state)
{
    AUTO(mask) mask = {0};

    (void)state;
    mask_add(&mask, secret);
    for (int round = 0; round < 600; round++) {
        AUTO(buf) text = {0};
        AUTO(buf) packed = {0};
        AUTO(buf) plain_out = {0};
        AUTO(buf) packed_out = {0};
        size_t piece_max = round % 100 ? 9 : WINDOW;
        struct err err;

        add_random_text(&text, round % 100 ? 200 : 3 * WINDOW);
        add_compressed(&packed, reader_of(text.data, text.len));
        assert_true(filtered(CODING_IDENTITY, &mask, reader_of(text.data, text.len), piece_max,
                             &plain_out, &err));
        assert_true(filtered(CODING_ZLIB, &mask, reader_of(packed.data, packed.len), piece_max,
                             &packed_out, &err));
        for (size_t at = 0; at + strlen(secret) <= text.len; at++)
            if (memcmp(text.data + at, secret, strlen(secret)) == 0)
                memset(text.data + at, '*', strlen(secret));
        assert_string_equal(plain_out.data, text.data);
        assert_string_equal(packed_out.data, text.data);
    }
}

static void a_secret_is_found_at_every_offset_of_a_long_text(void **state)
{
    static const char *const secrets[] = {"sk-0123456789", "a-much-longer-one-0123456789abcdef"};
    AUTO(mask) mask = {0};
    char text[9000];

    (void)state;
    for (size_t i = 0; i < COUNT(secrets); i++)
        mask_add(&mask, secrets[i]);
    for (size_t i = 0; i < COUNT(secrets); i++) {
        size_t len = strlen(secrets[i]);

        for (size_t at = 0; at + len <= sizeof text; at += at < 99 || at > 8800 ? 1 : 97) {
            memset(text, '0', sizeof text);
            memcpy(text + at, secrets[i], len);
            mask_apply(&mask, text, sizeof text);
            assert_memory_equal(text + at, "**********************************", len);
        }
    }
}

static void a_compressed_body_that_is_cut_never_completes(void **state)
{
    AUTO(buf) packed = {0};

    (void)state;
    add_compressed(&packed, reader_of_text("some text"));
    for (size_t len = 1; len < packed.len; len++) {
        AUTO(buf) out = {0};
        struct err err;

        assert_false(
            filtered(CODING_ZLIB, &(struct mask){0}, reader_of(packed.data, len), 4, &out, &err));
    }
}

static void frames_that_could_hide_a_secret_are_refused(void **state)
{
    /* Compressed, scrambled, an overlong ping, and a new message inside another. */
    static const char *const rows[] = {"\xc1\1x", "\x81\x81keysx", "\x89\x7e\1\1", "\1\2ab\x81\1x"};
    AUTO(mask) mask = {0};

    (void)state;
    mask_add(&mask, secret);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) out = {0};
        struct err err;

        assert_false(filtered(CODING_WEBSOCKET, &mask, reader_of_text(rows[i]), 3, &out, &err));
    }
}

/* The client gets its last byte only once the upstream has ended, so that must not wait for it. */
static void the_margin_after_a_range_is_taken_while_the_last_byte_waits(void **state)
{
    static const char bytes[WINDOW];
    AUTO(body) body = {0};

    (void)state;
    body_add_cut(&body, 0, WINDOW + 1);
    body_feed(&body, reader_of(bytes, WINDOW - 1));
    body_feed(&body, reader_of(bytes, 3));
    assert_false(body_has_room(&body));
    body_consume(&body, WINDOW);
    assert_true(body_has_room(&body));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masking_does_not_depend_on_the_pieces),
        cmocka_unit_test(a_secret_is_found_at_every_offset_of_a_long_text),
        cmocka_unit_test(a_compressed_body_that_is_cut_never_completes),
        cmocka_unit_test(the_margin_after_a_range_is_taken_while_the_last_byte_waits),
        cmocka_unit_test(frames_that_could_hide_a_secret_are_refused),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
