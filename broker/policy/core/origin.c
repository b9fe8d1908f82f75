/* Origins: scheme, host and port, in one spelling. */
#include "broker/policy/core/model.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { HOST_MAX = 253, LABEL_MAX = 63 };

/* Each of these returns what is wrong, or NULL. */
static const char *take_address(struct reader *in, struct buf *out)
{
    char text[INET6_ADDRSTRLEN];
    struct in6_addr address;
    struct reader inside;

    if (!reader_until(in, "]", &inside) || inside.left >= sizeof text)
        return "its IPv6 address is not valid";
    (void)snprintf(text, sizeof text, "%.*s", (int)inside.left, inside.at);
    if (inet_pton(AF_INET6, text, &address) != 1)
        return "its IPv6 address is not valid";
    buf_printf(out, "[%s]", inet_ntop(AF_INET6, &address, text, sizeof text));
    return NULL;
}

static const char *take_host(struct reader *in, bool wildcard, struct buf *out)
{
    bool starred = reader_skip(in, "*.");
    struct reader host = reader_span(in, LOWER UPPER DIGITS "-_."), label;
    struct reader labels = host;
    uint8_t byte;

    if ((starred && !wildcard) || reader_peek(in) == '*')
        return wildcard ? "only its first label may be '*'" : "it may not have a wildcard";
    if (host.left == 0 || host.left > HOST_MAX)
        return "its host is missing, too long or not ASCII";
    if (reader_chop(&labels, "."))
        return "its host ends in a dot";
    while (reader_field(&labels, '.', &label))
        if (label.left == 0 || label.left > LABEL_MAX)
            return "its host has an empty or overlong label";
    buf_add_text(out, starred ? "*." : "");
    while (reader_byte(&host, &byte))
        buf_add_char(out, (char)tolower(byte));
    return NULL;
}

static const char *take_origin(struct reader in, bool wildcard, struct buf *out)
{
    struct reader scheme;

    if (!reader_until(&in, "://", &scheme) ||
        !(reader_is_nocase(scheme, "https") || reader_is_nocase(scheme, "http")))
        return "it must start with https:// or http://";
    bool secure = reader_is_nocase(scheme, "https");
    uint64_t usual_port = secure ? 443 : 80, port = usual_port;

    buf_add_text(out, secure ? "https://" : "http://");
    const char *fault =
        reader_skip(&in, "[") ? take_address(&in, out) : take_host(&in, wildcard, out);
    if (fault)
        return fault;
    if (reader_skip(&in, ":") && (!reader_number(&in, 10, UINT16_MAX, &port) || port == 0))
        return "its port must be from 1 to 65535";
    if (port != usual_port)
        buf_printf(out, ":%u", (unsigned)port);
    reader_skip(&in, "/");
    return in.left ? "it has a path, a query or another character after the host" : NULL;
}

bool origin_normalise(const char *text, bool wildcard, struct buf *out, struct err *err)
{
    static const char hint[] = "write it like https://example.com or https://example.com:8443";
    size_t start = out->len;

    /* Not quoted, since it may hold a password. */
    if (text && strchr(text, '@'))
        return err_set(err, ERR_MALFORMED, hint, "an origin may not hold a user or a password");
    const char *fault = take_origin(reader_of_text(text), wildcard, out);
    if (!fault)
        return buf_check(out, err);
    buf_truncate(out, start);
    return err_set(err, ERR_MALFORMED, hint, "'%.120s' is not an origin: %s", text ? text : "",
                   fault);
}

bool origin_matches(const char *pattern, const char *origin)
{
    const char *star = strchr(pattern, '*');

    if (!star)
        return strcmp(pattern, origin) == 0;
    size_t scheme_len = (size_t)(star - pattern);
    if (strncmp(pattern, origin, scheme_len) != 0)
        return false;
    size_t label_len = strcspn(origin + scheme_len, ".:[");
    return label_len > 0 && strcmp(star + 1, origin + scheme_len + label_len) == 0;
}
