/* Reads hosts and ports: in settings, and in URLs and origins that chit built itself. */
#pragma once

#include "base/reader.h"

enum { URL_HOST_MAX = 255 };

struct authority {
    bool tls;
    char host[URL_HOST_MAX + 1]; /* an IPv6 address has no brackets */
    unsigned port;
};

/* False for another scheme, user information, or a missing or overlong host. */
MUST_USE bool url_authority(const char *url, struct authority *out);
/* The host of an origin, which may start with a wildcard. An IPv6 address has no brackets. */
struct reader origin_host(const char *origin);

/* An empty host or a port of 0 stands for any on the left, and for the same on the right. */
struct host_mapping {
    struct reader host, address;
    uint64_t port, address_port;
};

/* Reads HOST:PORT:ADDR:PORT, as `connect_to` has it. */
MUST_USE bool host_mapping_parse(const char *text, struct host_mapping *out);
