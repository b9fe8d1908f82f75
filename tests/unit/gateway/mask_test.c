/* The spellings that the mask finds, and what a client can learn from how a reply is framed. */
#include "tests/unit/gateway/support.h"

#include "base/text.h"

#include <ctype.h>
#include <sys/param.h>
#include <zlib.h>

#define TOKEN "AKx9+q/Zr7=4e/T+0mWb=="

static void add_random(struct buf *out, const char *alphabet, size_t len)
{
    while (len--)
        buf_add_char(out, alphabet[pick(strlen(alphabet))]);
}

static void add_stars(struct buf *out, size_t len)
{
    add_random(out, "*", len);
}

static void spellings_are_found(void **state)
{
    /* What is to be overwritten stands between the brackets. */
    static const struct {
        const char *secret, *text;
    } rows[] = {
        {"ab+/cd=", "\"[ab+\\/cd=]\""},
        {"ab+/cd=", "\"[ab\\u002b\\u002Fcd\\u003d]\""},
        {"ab+/cd=", "\"\\\"[ab\\\\u002B\\\\\\/cd=]\\\"\""},
        {"ab+/cd=", "[ab\\x2b/cd\\=]"},
        {"ab+/cd=", "?k=[ab%2b/cd%3D]&l"},
        {"ab+/cd=", "[ab%252B%252fcd%25253D]"},
        {"ab+/cd=", "[ab /cd=]"},
        {"ab cd ef", "[ab+cd%20ef]"},
        {"ab+/cd=", "<p>[ab&#43;&#X002f;cd&equals;]</p>"},
        {"ab+/cd=", "[ab&amp;#x2B;\\u0026#47;cd%26%23x3D%3B]"},
        {"/abcdef", "\"[\\/abcdef]\""},
        {"a\"b\\c<d", "\"[a\\\"b\\\\c\\u003cd]\""},
        {"a%41/b&lt;", "[a%2541%2Fb%26lt%3B]"},
        {"a%41/b&lt;", "[a%41\\\\\\/b&lt;]"},
        {"41ab/cd", "100%[41ab\\/cd]"},
        {"abaabab", "[abaababaabab]"},
        {"s3/cret?>", "[czMvY3JldD8+] [czMvY3JldD8-] [czMvY3JldD8\\u002B]"},
        {"s3/cret?>", "dT[pzMy9jcmV0Pz4]= e[HMzL2NyZXQ/Pn]l6"},
        {"ab+/cd=", "ab+/cd ab+\\/cd%3E ab+\\n/cd= ab%2B%2Fcd% ab+/cd&#61 b+/cd="},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(mask) mask = {0};
        AUTO(buf) text = {0};
        AUTO(buf) wanted = {0};
        bool inside = false;

        for (const char *at = rows[i].text; *at; at++) {
            inside = *at == '[' || (inside && *at != ']');
            if (!strchr("[]", *at)) {
                buf_add(&text, at, 1);
                buf_add(&wanted, inside ? "*" : at, 1);
            }
        }
        mask_add(&mask, rows[i].secret);
        mask_apply(&mask, text.data, text.len);
        assert_string_equal(text.data, wanted.data);
    }
}

/* One layer, in which each character takes its own way. */
static void add_escaped(struct buf *out, const char *text)
{
    for (; *text; text++) {
        bool plain = isalnum(*text) ? pick(8) : !strchr("\\%&", *text) && pick(4) == 0;

        switch (plain ? 0 : 1 + pick(7)) {
        case 0:
            buf_add_char(out, *text);
            break;
        case 1:
            buf_printf(out, isalnum(*text) ? "%c" : "\\%c", *text);
            break;
        case 2:
        case 3:
            buf_printf(out, pick(2) ? "\\u%04x" : "\\u%04X", *text);
            break;
        case 4:
        case 5:
            buf_printf(out, pick(2) ? "%%%02x" : "%%%02X", *text);
            break;
        default:
            buf_printf(out, pick(2) ? "&#%d;" : "&#x%X;", *text);
        }
    }
}

static void add_frame(struct buf *out, uint8_t first, struct reader payload)
{
    const uint8_t head[] = {first, 126, (uint8_t)(payload.left >> 8), (uint8_t)payload.left};

    buf_add(out, head, sizeof head);
    buf_add(out, payload.at, payload.left);
}

static void add_deflated(struct buf *out, z_stream *zlib, struct reader text, int flush)
{
    size_t room = 2 * text.left + 4096;

    zlib->next_in = (Bytef *)text.at;
    zlib->avail_in = (uInt)text.left;
    zlib->next_out = (Bytef *)buf_reserve(out, room);
    zlib->avail_out = (uInt)room;
    assert_true(deflate(zlib, flush) >= Z_OK);
    buf_grew(out, room - zlib->avail_out);
}

/* A server that sends a text piece by piece, and what its client sees. */
struct trial {
    struct mask mask;
    enum coding coding;
    struct body body;
    z_stream zlib;
    size_t pieces;
    struct buf framing; /* when bytes came, how many, and the heads of frames */
    struct buf text;
};

static void trial_drop(struct trial *trial)
{
    (void)deflateEnd(&trial->zlib);
    body_drop(&trial->body);
    mask_drop(&trial->mask);
    buf_drop(&trial->framing);
    buf_drop(&trial->text);
}

static void trial_start(struct trial *trial, enum coding coding, const char *secret)
{
    mask_add(&trial->mask, secret);
    trial->coding = coding;
    add_reply_filters(&trial->body, coding, &trial->mask);
    if (coding == CODING_ZLIB)
        assert_int_equal(deflateInit(&trial->zlib, Z_DEFAULT_COMPRESSION), Z_OK);
}

static void note_frames(struct trial *trial, struct reader in)
{
    struct reader payload;
    uint8_t first, byte;

    while (reader_byte(&in, &first) && reader_byte(&in, &byte)) {
        size_t len = byte < 126 ? byte : 0;

        for (int more = byte == 127 ? 8 : byte == 126 ? 2 : 0; more-- && reader_byte(&in, &byte);)
            len = len << 8 | byte;
        assert_true(reader_take(&in, len, &payload));
        buf_printf(&trial->framing, "frame %02x of %zu, ", first, len);
        buf_add(&trial->text, payload.at, payload.left);
    }
}

static void receive(struct trial *trial)
{
    struct reader ready;

    for (;;) {
        assert_true(body_read(&trial->body, &ready));
        if (ready.left == 0)
            return;
        buf_printf(&trial->framing, "%zu after piece %zu, ", ready.left, trial->pieces);
        if (trial->coding == CODING_WEBSOCKET)
            note_frames(trial, ready);
        else
            buf_add(&trial->text, ready.at, ready.left);
        body_consume(&trial->body, ready.left);
    }
}

static void send_piece(struct trial *trial, struct reader piece, bool last)
{
    AUTO(buf) wire = {0};

    if (trial->coding == CODING_ZLIB)
        add_deflated(&wire, &trial->zlib, piece, last ? Z_FINISH : Z_SYNC_FLUSH);
    else if (trial->coding == CODING_WEBSOCKET)
        add_frame(&wire, (uint8_t)((trial->pieces == 0) | (last ? 0x80 : 0)), piece);
    else
        buf_add(&wire, piece.at, piece.left);
    trial->pieces++;
    body_feed(&trial->body, reader_of(wire.data, wire.len));
    if (last && trial->coding != CODING_WEBSOCKET)
        body_end(&trial->body);
    receive(trial);
}

static void mixed_escapes_are_found_over_any_cut(void **state)
{
    (void)state;
    for (int round = 0; round < 3000; round++) {
        AUTO(trial) trial = {0};
        AUTO(buf) once = {0};
        AUTO(buf) text = {0};
        AUTO(buf) wanted = {0};

        add_escaped(&once, TOKEN);
        add_random(&text, "xyz \n", pick(30));
        buf_add(&wanted, text.data, text.len);
        if (round % 2)
            add_escaped(&text, once.data);
        else
            buf_add_text(&text, once.data);
        if (text.len - wanted.len > MASK_SPELLING_MAX * strlen(TOKEN))
            continue;
        add_stars(&wanted, text.len - wanted.len);
        add_random(&text, "xyz ", pick(2) * pick(900));
        buf_add_text(&wanted, text.data + wanted.len);

        trial_start(&trial, (enum coding)(round % 3), TOKEN);
        struct reader in = reader_of(text.data, text.len), piece;
        for (size_t most = 1 + pick(40); in.left;) {
            assert_true(reader_take(&in, 1 + pick(MIN(in.left, most)), &piece));
            send_piece(&trial, piece, in.left == 0);
        }
        assert_string_equal(trial.text.data, wanted.data);
    }
}

static void base64_is_found_at_any_alignment(void **state)
{
    AUTO(mask) mask = {0};

    (void)state;
    mask_add(&mask, TOKEN);
    for (int round = 0; round < 300; round++) {
        AUTO(buf) bytes = {0};
        AUTO(buf) text = {0};
        size_t before = pick(40), lead = pick(5);

        add_random(&bytes, "a:\n\xff", before);
        buf_add_text(&bytes, TOKEN);
        add_random(&bytes, "a:\n\xff", pick(5));
        add_random(&text, "k", lead);
        buf_add_base64(&text, bytes.data, bytes.len, round % 2 ? BASE64_URL : BASE64_PADDED);
        mask_apply(&mask, text.data, text.len);
        size_t start = strcspn(text.data, "*"), end = start + strspn(text.data + start, "*");
        assert_int_equal(start - lead, 8 * before / 6);
        assert_int_equal(end - lead, (8 * (before + strlen(TOKEN)) + 5) / 6);
    }
}

/* Both texts get the same bytes, but where each gets its own secret. */
static void add_passage(struct buf texts[2], const struct buf secrets[2])
{
    const struct buf *either = &secrets[pick(2)];
    size_t kind = pick(6), start = texts[0].len;

    if (kind == 0) {
        buf_add_text(&texts[0], secrets[0].data);
        buf_add_text(&texts[1], secrets[1].data);
        return;
    }
    if (kind <= 2)
        buf_add(&texts[0], either->data, pick(either->len));
    else if (kind == 3)
        add_escaped(&texts[0], either->data + pick(either->len));
    else
        add_random(&texts[0], kind == 4 ? "ab \n\r\xff" : "ab ", pick(200));
    buf_add(&texts[1], buf_text(&texts[0]) + start, texts[0].len - start);
}

static void framing_is_the_same_under_two_secrets_of_one_length(void **state)
{
    (void)state;
    for (int round = 0; round < 900; round++) {
        AUTO(trial) one = {0};
        AUTO(trial) other = {0};
        struct buf secrets[2] = {0}, texts[2] = {0};
        size_t len = 1 + pick(48);

        add_random(&secrets[0], "abcdef0123", len);
        add_random(&secrets[1], "abAB+/= \"\\%&;}2", len);
        while (texts[0].len < 3000)
            add_passage(texts, secrets);
        trial_start(&one, (enum coding)(round % 3), secrets[0].data);
        trial_start(&other, (enum coding)(round % 3), secrets[1].data);
        for (size_t at = 0, piece; at < texts[0].len; at += piece) {
            piece = 1 + pick(MIN(texts[0].len - at, 150));
            send_piece(&one, reader_of(texts[0].data + at, piece), at + piece == texts[0].len);
            send_piece(&other, reader_of(texts[1].data + at, piece), at + piece == texts[0].len);
        }
        assert_string_equal(one.framing.data, other.framing.data);
        assert_int_equal(one.text.len, texts[0].len);
        assert_null(strstr(one.text.data, secrets[0].data));
        assert_null(strstr(other.text.data, secrets[1].data));
        for (size_t i = 0; i < 2; i++) {
            buf_drop(&secrets[i]);
            buf_drop(&texts[i]);
        }
    }
}

/* The reply shows a client's guess beside the secret, and a right guess compresses better. */
static void framing_does_not_show_how_well_a_reply_compresses(void **state)
{
    static const char *const guesses[] = {TOKEN, "Lp3-v_Hd8.Uo1nC5yJs6gE"};
    AUTO(buf) filler = {0};
    AUTO(buf) first = {0};

    (void)state;
    add_random(&filler, "abcdefghij\n", 150000);
    for (size_t i = 0; i < COUNT(guesses); i++) {
        AUTO(trial) trial = {0};
        AUTO(buf) text = {0};
        AUTO(buf) wire = {0};
        struct reader packet;

        trial_start(&trial, CODING_ZLIB, TOKEN);
        buf_printf(&text, "%s %s %s", TOKEN, guesses[i], filler.data);
        add_deflated(&wire, &trial.zlib, reader_of(text.data, text.len), Z_FINISH);
        for (struct reader in = reader_of(wire.data, wire.len); in.left; receive(&trial))
            if (reader_take(&in, MIN(in.left, 16384), &packet))
                body_feed(&trial.body, packet);
        if (i == 0)
            buf_add_text(&first, trial.framing.data);
        assert_string_equal(trial.framing.data, first.data);
    }
}

static void a_line_passes_when_it_ends_and_no_more_than_the_reach_is_held(void **state)
{
    static const char *const lines[] = {"data: AKx9\n\n", "{\"a\": 1}\n", "Counting: 1%\r", "5\1"};
    static const int flushes[] = {Z_SYNC_FLUSH, Z_PARTIAL_FLUSH, Z_FULL_FLUSH};
    AUTO(trial) plain = {0};
    AUTO(trial) packed = {0};
    AUTO(buf) sent = {0};

    (void)state;
    trial_start(&plain, CODING_IDENTITY, TOKEN);
    trial_start(&packed, CODING_ZLIB, TOKEN);
    for (size_t round = 0; round < 120; round++) {
        struct reader line = reader_of_text(lines[pick(COUNT(lines))]);
        AUTO(buf) wire = {0};

        buf_add(&sent, line.at, line.left);
        send_piece(&plain, line, false);
        add_deflated(&wire, &packed.zlib, line, flushes[pick(COUNT(flushes))]);
        body_feed(&packed.body, reader_of(wire.data, wire.len));
        receive(&packed);
        assert_int_equal(plain.text.len, sent.len);
        assert_int_equal(packed.text.len, sent.len);
    }
    size_t before = sent.len;
    add_random(&sent, "ab", 1000);
    send_piece(&plain, reader_of_text(sent.data + before), false);
    assert_int_equal(sent.len - plain.text.len, MASK_SPELLING_MAX * strlen(TOKEN));
}

static void long_secrets_are_found_across_blocks(void **state)
{
    static const size_t lengths[] = {1, 7, 8, 9, 2047, 2048, 2049, 16384};

    (void)state;
    for (size_t round = 0; round < 20 * COUNT(lengths); round++) {
        AUTO(mask) mask = {0};
        AUTO(buf) secret = {0};
        AUTO(buf) text = {0};
        size_t before = pick(3) * 2048 + pick(4) * 2047 % 2048;

        add_random(&secret, "abcdef/", lengths[round % COUNT(lengths)]);
        mask_add(&mask, "another-secret-of-the-task");
        mask_add(&mask, secret.data);
        add_random(&text, round % 3 ? "." : ".\n", before);
        buf_add_text(&text, secret.data);
        add_random(&text, ".", pick(3));
        mask_apply(&mask, text.data, text.len);
        assert_int_equal(strcspn(text.data, "*"), before);
        assert_int_equal(strspn(text.data + before, "*"), secret.len);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_are_found),
        cmocka_unit_test(mixed_escapes_are_found_over_any_cut),
        cmocka_unit_test(base64_is_found_at_any_alignment),
        cmocka_unit_test(framing_is_the_same_under_two_secrets_of_one_length),
        cmocka_unit_test(framing_does_not_show_how_well_a_reply_compresses),
        cmocka_unit_test(a_line_passes_when_it_ends_and_no_more_than_the_reach_is_held),
        cmocka_unit_test(long_secrets_are_found_across_blocks),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
