#include "broker/upstream/url.h"

#include <string.h>

#define HOST_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum { HTTP_PORT = 80, HTTPS_PORT = 443 };

bool url_take_host(struct reader *in, struct reader *host)
{
    if (!reader_skip(in, "[")) {
        *host = reader_span(in, HOST_BYTES);
        return true;
    }
    *host = reader_span(in, "0123456789abcdefABCDEF:.");
    return reader_skip(in, "]");
}

bool url_authority(const char *url, struct authority *out)
{
    struct reader in = reader_of_text(url), host;
    bool tls = reader_skip(&in, "https://");
    uint64_t port = tls ? HTTPS_PORT : HTTP_PORT;

    if (!tls && !reader_skip(&in, "http://"))
        return false;
    if (!url_take_host(&in, &host) || host.left == 0 || host.left > HOST_MAX)
        return false;
    if (reader_skip(&in, ":") && !reader_number(&in, 10, UINT16_MAX, &port))
        return false;
    if (in.left && reader_peek(&in) != '/' && reader_peek(&in) != '?')
        return false;
    *out = (struct authority){.tls = tls, .port = (unsigned)port};
    memcpy(out->host, host.at, host.left);
    return true;
}
