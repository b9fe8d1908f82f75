/* Whatever stands before a member, its value is hidden and the length stays. */
#include "broker/gateway/body/member_filter.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct reader member = reader_of_text("\"k\": \"secret\"");
    struct body body = {0};
    AUTO(buf) out = {0};
    struct reader ready;

    body_add_member_mask(&body, "k");
    body_feed(&body, reader_of(data, size));
    body_feed(&body, member);
    body_end(&body);
    while (body_read(&body, &ready) && ready.left) {
        buf_add(&out, ready.at, ready.left);
        body_consume(&body, ready.left);
    }
    ready = buf_reader(&out);
    if (out.len != size + member.left || !reader_chop(&ready, "\"******\""))
        abort();
    body_drop(&body);
    return 0;
}
