/* A reply fits one datagram and is never itself answered, and a name cannot break a CONNECT line.
 */
#include "shim/dns_message.h"

#include <arpa/nameser.h>
#include <stdlib.h>
#include <string.h>

static uint32_t look_up(const char *name)
{
    const size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.");

    if (len == 0 || len > NS_MAXCDNAME - 2 || name[len])
        abort();
    return len % 7;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(buf) reply = {0};
    AUTO(buf) echo = {0};

    if (dns_answer(reader_of(data, size), look_up, &reply) &&
        (reply.len > NS_PACKETSZ || dns_answer(buf_reader(&reply), look_up, &echo)))
        abort();
    return 0;
}
