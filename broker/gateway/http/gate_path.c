#include "broker/gateway/http/gate_path.h"

#include "broker/policy/core/url_path.h"

#include <ctype.h>

bool gate_settle_path(struct buf *path, struct err *err)
{
    AUTO(buf) out = {0};
    struct reader in = buf_reader(path);
    /* Whether a rule opens what this lets through is for the keeper to say. */
    const char *flaw = path_canonical(buf_text(path), false, PATH_ALL, &out);
    uint8_t byte = 0;
    bool escaped;

    if (flaw)
        return err_set(err, ERR_MALFORMED, "send the path in its plain form",
                       "the path %s, which servers read in different ways", flaw);
    buf_truncate(&out, 0);
    while (in.left) {
        const uint8_t *start = in.at;

        (void)path_take_decoded(&in, &byte, &escaped);
        if (isalnum(byte) || byte == '-' || byte == '_' || byte == '~')
            buf_add_char(&out, (char)byte);
        else
            buf_add(&out, start, (size_t)(in.at - start));
    }
    buf_truncate(path, 0);
    buf_add(path, out.data, out.len);
    return true;
}
