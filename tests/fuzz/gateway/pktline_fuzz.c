/* The head of a push must read the same whole and byte by byte. */
#include "broker/gateway/protocols/pktline.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *whole = json_object(), *pieces = json_object();
    struct reader in = reader_of(data, size);
    struct err err;
    enum parse_state expected = push_read(&in, whole, &err), reading = READ_MORE;

    for (size_t taken = 0, arrived = 0; arrived <= size && reading == READ_MORE; arrived++) {
        struct reader rest = reader_of(data + taken, arrived - taken);

        reading = push_read(&rest, pieces, &err);
        taken = arrived - rest.left;
    }
    if (reading != expected || !json_equal(whole, pieces))
        abort();
    return 0;
}
