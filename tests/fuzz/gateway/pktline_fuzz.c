/* The head of a push must read the same whole and byte by byte. */
#include "broker/gateway/protocols/pktline.h"

#include <stdlib.h>
#include <string.h>

static bool is_same(struct reader a, struct reader b)
{
    return a.left == b.left && memcmp(a.at, b.at, a.left) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(push_head) whole = {0};
    AUTO(push_head) pieces = {0};
    struct reader in = reader_of(data, size);
    struct err err;
    enum parse_state expected = push_read(&in, &whole, &err), reading = READ_MORE;

    for (size_t taken = 0, arrived = 0; arrived <= size && reading == READ_MORE; arrived++) {
        struct reader rest = reader_of(data + taken, arrived - taken);

        reading = push_read(&rest, &pieces, &err);
        taken = arrived - rest.left;
    }
    if (reading != expected || whole.commands.count != pieces.commands.count ||
        memcmp(&whole.capabilities, &pieces.capabilities, sizeof whole.capabilities) != 0)
        abort();
    for (size_t i = 0; i < whole.commands.count; i++) {
        const struct push_command *a = &whole.commands.at[i], *b = &pieces.commands.at[i];

        if (!is_same(a->ref, b->ref) || !is_same(a->old_id, b->old_id) ||
            !is_same(a->new_id, b->new_id))
            abort();
    }
    return 0;
}
