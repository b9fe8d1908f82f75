/* The host and port of an http or https URL that chit built itself. */
#pragma once

#include "base/reader.h"

enum { HOST_MAX = 255 };

struct authority {
    bool tls;
    char host[HOST_MAX + 1]; /* an IPv6 address has no brackets */
    unsigned port;
};

/* False for another scheme, user information, or a missing or overlong host. */
MUST_USE bool url_authority(const char *url, struct authority *out);
/* Takes a name, an IPv4 address or a bracketed IPv6 address; it may be empty. */
MUST_USE bool url_take_host(struct reader *in, struct reader *host);
