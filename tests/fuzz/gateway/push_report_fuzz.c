/* The server's report on a push must read the same whole and byte by byte. */
#include "broker/gateway/protocols/push_report.h"

#include <stdlib.h>

static json_t *verdicts(const uint8_t *data, size_t size, size_t step)
{
    json_auto_t *commands = json_pack("[{s:s}, {s:s}, {s:s}]", "ref", "a", "ref", "b", "ref", "a");
    AUTO(push_report) report = {.commands = commands};
    const struct mask mask = {0};

    for (size_t at = 0; at < size; at += step)
        push_report_feed(&report, &mask, reader_of(data + at, step));
    return push_report_finish(&report, 200);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *whole = verdicts(data, size, size), *pieces = verdicts(data, size, 1);

    if (!json_equal(whole, pieces))
        abort();
    return 0;
}
