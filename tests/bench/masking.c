/* Measures the mask alone, on replies that come in pieces as TLS hands them over.
 * Usage: masking MEGABYTES. Prints a JSON object of MB/s, by kind of text. */
#include "base/text.h"
#include "broker/gateway/body/mask_filter.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define SECRET "sk-live-9fK2mQx7Lw0Zr4Tb8Yc1Vd6Hn3Js5Pg"

enum { SAMPLE = 1 << 20, PIECE = 16 << 10, ROUNDS = 15 };

static void add_digits(struct buf *out, size_t len)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

    uint8_t bytes[64];

    randombytes_buf(bytes, sizeof bytes);
    for (size_t i = 0; i < MIN(len, sizeof bytes); i++)
        buf_add_char(out, digits[bytes[i] % (sizeof digits - 1)]);
}

static void add_binary(struct buf *out)
{
    uint8_t bytes[256];

    randombytes_buf(bytes, sizeof bytes);
    buf_add(out, bytes, sizeof bytes);
}

static void add_json(struct buf *out)
{
    buf_add_text(out, "{\"id\":1296269,\"name\":\"");
    add_digits(out, 4 + randombytes_uniform(12));
    buf_add_text(out, "\",\"private\":false,\"url\":\"https://forge.test/acme/app/issues\","
                      "\"body\":\"It fails when the list is empty, as it did before.\"},");
}

static void add_escaped_json(struct buf *out)
{
    add_json(out);
    buf_add_text(out, "\"<a href=\\\"https:\\/\\/forge.test\\/?q=a%20b&amp;page=2\\\">\",");
}

static void add_base64(struct buf *out)
{
    add_digits(out, 64);
}

/* As the secret, but for one character: in turn its last, and the one in its middle. */
static void add_near_miss(struct buf *out)
{
    static bool middle;

    middle = !middle;
    buf_add_text(out, SECRET " ");
    out->data[out->len - 2 - (middle ? strlen(SECRET) / 2 : 0)] = 'X';
}

/* It has the near miss's shape, and nothing of the secret. */
static void add_unrelated(struct buf *out)
{
    buf_add_text(out, "pq-test-4uB7eWa1Ni8Uo2Ek5Ai9Ml0Gf6Rv3Cy ");
}

static double cpu_seconds(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double measure(const struct mask *mask, const struct buf *sample, size_t megabytes)
{
    AUTO(body) body = {0};
    double start = cpu_seconds();
    struct reader ready;

    body_add_mask(&body, mask);
    for (size_t at = 0; at < megabytes * SAMPLE; at += PIECE) {
        body_feed(&body, reader_of(sample->data + at % SAMPLE, PIECE));
        if (!body_read(&body, &ready))
            exit(err_report(body.failure));
        body_consume(&body, ready.left);
    }
    return (double)(megabytes * SAMPLE) / 1e6 / (cpu_seconds() - start);
}

int main(int argc, char **argv)
{
    static struct {
        const char *name;
        void (*add)(struct buf *out);
        struct buf sample;
        double best;
    } kinds[] = {
        {"binary", add_binary}, {"JSON", add_json},           {"escaped JSON", add_escaped_json},
        {"base64", add_base64}, {"near miss", add_near_miss}, {"unrelated", add_unrelated}};
    size_t megabytes = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    AUTO(mask) mask = {0};

    base_init();
    if (megabytes == 0) {
        (void)fputs("usage: masking MEGABYTES\n", stderr);
        return 2;
    }
    mask_add(&mask, SECRET);
    for (size_t i = 0; i < COUNT(kinds); i++)
        while (kinds[i].sample.len < SAMPLE)
            kinds[i].add(&kinds[i].sample);
    /* In turn, and the best of each, since other work on the machine only ever slows a round. */
    for (size_t round = 0; round < ROUNDS * COUNT(kinds); round++) {
        size_t i = round % COUNT(kinds);
        double rate = measure(&mask, &kinds[i].sample, megabytes);

        kinds[i].best = MAX(kinds[i].best, rate);
    }
    for (size_t i = 0; i < COUNT(kinds); i++)
        printf("%s\"%s\": %.1f", i ? ", " : "{", kinds[i].name, kinds[i].best);
    puts("}");
    return 0;
}
