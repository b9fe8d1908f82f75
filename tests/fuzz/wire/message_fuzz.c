/* A message that is taken from the channel can be put there again, and then reads the same. */
#include "broker/wire/message.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size);

    for (;;) {
        AUTO(message) message = {0};
        AUTO(message) again = {0};
        AUTO(buf) first = {0};
        AUTO(buf) second = {0};
        size_t before = in.left;
        struct err err;

        if (!message_take(&in, &message, &err) || !message.type) {
            if (in.left != before)
                abort();
            return 0;
        }
        if (!message_put(&first, &message, &err))
            abort();
        struct reader back = reader_of(first.data, first.len);
        if (!message_take(&back, &again, &err) || back.left ||
            !message_put(&second, &again, &err) || first.len != second.len ||
            memcmp(first.data, second.data, first.len) != 0)
            abort();
    }
}
