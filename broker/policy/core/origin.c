#include "broker/policy/core/origin.h"

#include "base/reader.h"
#include "broker/policy/core/policy_limits.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>

enum { DNS_NAME_MAX = 253, LABEL_MAX = 63 };

/* Each take_ function appends a normal form, and returns what is wrong or NULL. */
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
    if (host.left == 0 || host.left > DNS_NAME_MAX)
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

static const char *take_authority(struct reader in, uint16_t usual_port, bool wildcard,
                                  struct buf *out)
{
    uint64_t port = usual_port;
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

bool origin_normalise_as(const struct origin_scheme *scheme, const char *text, bool wildcard,
                         struct buf *out, struct err *err)
{
    static const struct origin_scheme https = {"https", 443}, http = {"http", 80};
    struct reader in = reader_of_text(text), name = {0};
    bool has_scheme = reader_until(&in, "://", &name);
    const struct origin_scheme *usual = scheme ?: &https;
    const struct origin_scheme *wanted = !scheme && reader_is_nocase(name, "http") ? &http : usual;
    size_t start = out->len;

    if (text && strchr(text, '@')) {
        /* The text is not quoted, since it may hold a password. */
        err_set(err, ERR_MALFORMED, "", "an origin may not hold a user or a password");
    } else if (!has_scheme || !reader_is_nocase(name, wanted->name)) {
        err_set(err, ERR_MALFORMED, "", "'%.120s' is not an origin: it must start with %s://",
                text ?: "", scheme ? scheme->name : "https:// or http");
    } else {
        buf_add_text(out, wanted->name);
        buf_add_text(out, "://");
        const char *fault = take_authority(in, wanted->usual_port, wildcard, out);
        if (!fault)
            return true;
        buf_truncate(out, start);
        err_set(err, ERR_MALFORMED, "", "'%.120s' is not an origin: %s", text, fault);
    }
    return err_hint(err, "write it like %s://example.com or %s://example.com:8443", usual->name,
                    usual->name);
}

bool origin_normalise(const char *text, bool wildcard, struct buf *out, struct err *err)
{
    return origin_normalise_as(NULL, text, wildcard, out, err);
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
