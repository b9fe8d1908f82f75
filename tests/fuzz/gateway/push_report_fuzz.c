/* The server's report on a push must read the same whole and byte by byte. */
#include "broker/gateway/protocols/push_report.h"

#include <stdlib.h>
#include <string.h>

/* Adds the result as the keeper would get it. */
static void add_verdicts(struct buf *out, const uint8_t *data, size_t size, size_t step)
{
    const struct action_part commands[] = {{.name = "a"}, {.name = "b"}, {.name = "a"}};
    const struct action push = {.parts = commands, .part_count = COUNT(commands)};
    const struct mask mask = {0};
    struct message message = {MSG_RESULT, .result = {.status = 200}};
    AUTO(body) body = {0};
    struct err err;

    body_add_push_report(&body, &push, &mask);
    for (size_t at = 0; at < size; at += step)
        body_feed(&body, reader_of(data + at, step));
    body_report(&body, &message.result);
    if (!message_put(out, &message, &err))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(buf) whole = {0};
    AUTO(buf) pieces = {0};

    add_verdicts(&whole, data, size, size);
    add_verdicts(&pieces, data, size, 1);
    if (whole.len != pieces.len || memcmp(whole.data, pieces.data, whole.len) != 0)
        abort();
    return 0;
}
