#include "shim/dns_message.h"

#include <arpa/nameser.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define HEAD "id\1\0\0\1\0\0\0\0\0\0"
#define WIRE(bytes) bytes, sizeof(bytes) - 1

enum { NO_REPLY = -1 };

static uint32_t look_up(const char *name)
{
    return strcmp(name, "x.test") == 0 ? 0x7F4D0001 : 0;
}

static void each_query_gets_its_code(UNUSED void **state)
{
    static const struct {
        const char *name, *wire;
        size_t len;
        int code, answers;
    } rows[] = {
        {"A", WIRE(HEAD "\1X\4test\0\0\1\0\1"), ns_r_noerror, 1},
        {"AAAA", WIRE(HEAD "\1x\4test\0\0\34\0\1"), ns_r_noerror, 0},
        {"HTTPS", WIRE(HEAD "\1x\4test\0\0\101\0\1"), ns_r_noerror, 0},
        {"another class", WIRE(HEAD "\1x\4test\0\0\1\0\3"), ns_r_noerror, 0},
        {"a full table", WIRE(HEAD "\1y\4test\0\0\1\0\1"), ns_r_servfail, 0},
        {"a dot in a label", WIRE(HEAD "\6x.test\0\0\1\0\1"), ns_r_nxdomain, 0},
        {"a line break", WIRE(HEAD "\2x\n\0\0\1\0\1"), ns_r_nxdomain, 0},
        {"a zero byte", WIRE(HEAD "\2x\0\0\0\1\0\1"), ns_r_nxdomain, 0},
        {"the root", WIRE(HEAD "\0\0\1\0\1"), ns_r_nxdomain, 0},
        {"a pointer", WIRE(HEAD "\300\14\0\1\0\1"), ns_r_formerr, 0},
        {"cut short", WIRE(HEAD "\1x\4te"), ns_r_formerr, 0},
        {"an update", WIRE("id\50\0\0\1\0\0\0\0\0\0"), ns_r_notimpl, 0},
        {"a reply", WIRE("id\200\0\0\1\0\0\0\0\0\0"), NO_REPLY, 0},
        {"half a header", WIRE("id\1\0"), NO_REPLY, 0},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(buf) reply = {0};
        const bool answered = dns_answer(reader_of(rows[i].wire, rows[i].len), look_up, &reply);

        if ((answered ? reply.data[3] & 0xF : NO_REPLY) != rows[i].code ||
            (answered ? reply.data[7] : 0) != rows[i].answers)
            fail_msg("%s: wrong reply", rows[i].name);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_query_gets_its_code)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
