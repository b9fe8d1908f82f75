#include "broker/wire/channel.h"

#include <arpa/inet.h>
#include <string.h>

void channel_put(struct buf *out, const json_t *message)
{
    size_t start = out->len;
    uint32_t length = 0;

    buf_add(out, &length, sizeof length);
    buf_add_json(out, message);
    if (out->failed)
        return;
    length = htonl((uint32_t)(out->len - start - sizeof length));
    memcpy(out->data + start, &length, sizeof length);
}

bool channel_take(struct reader *in, json_t **message, struct err *err)
{
    struct reader rest = *in, frame;
    json_auto_t *parsed = NULL;
    uint32_t length;

    *message = NULL;
    if (!reader_u32(&rest, &length))
        return true;
    if (length > CHANNEL_FRAME_MAX)
        return err_set(err, ERR_TOO_LARGE, "send a smaller request",
                       "a channel message of %u bytes is over the limit", length);
    if (!reader_take(&rest, length, &frame))
        return true;
    if (!json_parse(frame, &parsed, err))
        return false;
    if (!json_is_object(parsed))
        return err_set(err, ERR_MALFORMED, "report this fault", "a channel message is no object");
    *in = rest;
    *message = MOVE(parsed);
    return true;
}
