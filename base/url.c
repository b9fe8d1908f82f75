#include "base/url.h"

#define HOST_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum { HTTP_PORT = 80, HTTPS_PORT = 443 };

/* Takes a name, an IPv4 address or a bracketed IPv6 address. Only a name may be empty. */
static bool take_host(struct reader *in, struct reader *host)
{
    if (!reader_skip(in, "[")) {
        *host = reader_span(in, HOST_BYTES);
        return true;
    }
    *host = reader_span(in, "0123456789abcdefABCDEF:.");
    return host->left && reader_skip(in, "]");
}

bool url_authority(const char *url, struct authority *out)
{
    struct reader in = reader_of_text(url), host;
    bool tls = reader_skip(&in, "https://");
    uint64_t port = tls ? HTTPS_PORT : HTTP_PORT;

    if (!tls && !reader_skip(&in, "http://"))
        return false;
    if (!take_host(&in, &host) || host.left == 0 || host.left > URL_HOST_MAX)
        return false;
    if (reader_skip(&in, ":") && !reader_number(&in, 10, UINT16_MAX, &port))
        return false;
    if (in.left && reader_peek(&in) != '/' && reader_peek(&in) != '?')
        return false;
    *out = (struct authority){.tls = tls, .port = (unsigned)port};
    memcpy(out->host, host.at, host.left);
    return true;
}

struct reader origin_host(const char *origin)
{
    struct reader in = reader_of_text(origin), scheme, host;

    if (!reader_until(&in, "://", &scheme))
        return in;
    if (reader_peek(&in) == '*' || !take_host(&in, &host))
        return reader_span(&in, "*" HOST_BYTES);
    return host;
}

static bool take_endpoint(struct reader *in, struct reader *host, uint64_t *port)
{
    *port = 0;
    return take_host(in, host) && reader_skip(in, ":") &&
           (in->left == 0 || reader_peek(in) == ':' ||
            (reader_peek(in) != '0' && reader_number(in, 10, UINT16_MAX, port)));
}

bool host_mapping_parse(const char *text, struct host_mapping *out)
{
    struct reader in = reader_of_text(text);

    return take_endpoint(&in, &out->host, &out->port) && reader_skip(&in, ":") &&
           take_endpoint(&in, &out->address, &out->address_port) && in.left == 0 &&
           (out->address.left || out->address_port);
}
