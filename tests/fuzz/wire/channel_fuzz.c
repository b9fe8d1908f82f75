/* Whatever is taken from the channel must come back the same when it is put there again. */
#include "broker/wire/channel.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size);

    for (;;) {
        json_auto_t *message = NULL, *again = NULL;
        AUTO(buf) wire = {0};
        size_t before = in.left;
        struct err err;

        if (!channel_take(&in, &message, &err) || !message) {
            if (in.left != before)
                abort();
            return 0;
        }
        (void)err_from_problem(&err, json_object_get(message, "error"));
        channel_put(&wire, message);
        struct reader back = reader_of(wire.data, wire.len);
        if (!channel_take(&back, &again, &err) || back.left || !json_equal(message, again))
            abort();
    }
}
