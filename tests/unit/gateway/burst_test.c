#include "broker/gateway/net/burst.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

enum { RECORD = 16 << 10, BLOCK_MAX = 150000 };

static uint8_t pattern[BLOCK_MAX];

static void drain(int fd, struct buf *out, size_t most)
{
    for (ssize_t got = 1; got > 0 && most; most -= (size_t)MAX(got, 0)) {
        got = read(fd, buf_reserve(out, most), most);
        buf_grew(out, (size_t)MAX(got, 0));
    }
}

/* Pushes a block as GnuTLS would, while the peer reads at random. */
static void push_block(struct burst *burst, int peer, size_t len, struct buf *received,
                       unsigned *seed)
{
    for (size_t at = 0; at < len;) {
        const giovec_t piece = {pattern + at, MIN(len - at, RECORD)};
        ssize_t taken = burst_push(burst, &piece, 1);

        if (taken < 0) {
            assert_int_equal(errno, EAGAIN);
            drain(peer, received, 1 + (size_t)rand_r(seed) % 40000);
        }
        at += (size_t)MAX(taken, 0);
    }
}

static void every_byte_arrives_in_order_by_the_end_of_its_block(void **state)
{
    unsigned seed = 3;
    int pair[2];

    (void)state;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = (uint8_t)rand_r(&seed);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){20000}, sizeof(int)), 0);
    AUTO(burst) burst = {.fd = pair[0]};
    for (int round = 0; round < 200; round++) {
        size_t len = 1 + (size_t)rand_r(&seed) % (round % 2 ? BLOCK_MAX : 2 * RECORD);
        AUTO(buf) received = {0};

        burst.promised = len - (size_t)rand_r(&seed) % MIN(len, 100);
        push_block(&burst, pair[1], len, &received, &seed);
        drain(pair[1], &received, BLOCK_MAX);
        assert_int_equal(received.len, len);
        assert_memory_equal(received.data, pattern, len);
    }
    close(pair[0]);
    close(pair[1]);
}

static void a_head_goes_out_with_its_body(void **state)
{
    char got[16];
    int pair[2];

    (void)state;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    AUTO(burst) burst = {.fd = pair[0], .head_first = true};
    assert_int_equal(burst_push(&burst, &(giovec_t){"head", 4}, 1), 4);
    assert_int_equal(read(pair[1], got, sizeof got), -1);
    assert_int_equal(burst_push(&burst, &(giovec_t){"body", 4}, 1), 4);
    assert_int_equal(read(pair[1], got, sizeof got), 8);
    assert_memory_equal(got, "headbody", 8);
    close(pair[0]);
    close(pair[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_arrives_in_order_by_the_end_of_its_block),
        cmocka_unit_test(a_head_goes_out_with_its_body),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
