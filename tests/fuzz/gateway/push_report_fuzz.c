/* The server's report on a push must read the same whole and byte by byte. */
#include "broker/gateway/protocols/push_report.h"

#include "broker/gateway/keeper_link/keeper_json.h"

#include <stdlib.h>

static json_t *verdicts(const uint8_t *data, size_t size, size_t step)
{
    struct push_command commands[] = {
        {reader_of_text("a")}, {reader_of_text("b")}, {reader_of_text("a")}};
    const struct push_head push = {.commands = {commands, COUNT(commands)}};
    const struct mask mask = {0};
    struct use_result result = {.status = 200};
    AUTO(body) body = {0};

    body_add_push_report(&body, &push, &mask);
    for (size_t at = 0; at < size; at += step)
        body_feed(&body, reader_of(data + at, step));
    body_report(&body, &result);
    return result_to_json(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *whole = verdicts(data, size, size), *pieces = verdicts(data, size, 1);

    if (!json_equal(whole, pieces))
        abort();
    return 0;
}
