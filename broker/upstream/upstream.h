/* How the keeper and the gateways reach upstreams with libcurl: roots, proxy and host mapping. */
#pragma once

#include "base/buf.h"

#include <curl/curl.h>

struct upstream;

/* Once in a process, before any thread starts. `settings` is
 * {"ca_pem"?, "connect_to"?: ["HOST:PORT:ADDR:PORT"], "proxy"?, "no_proxy"?}, where `ca_pem` holds
 * certificates that add to the system's roots. The result may be shared between threads. */
MUST_USE bool upstream_open(const json_t *settings, struct upstream **out, struct err *err);
void upstream_drop(struct upstream **slot);

/* Sets a handle up: verified TLS, the host mapping, only the configured proxy, HTTP and HTTPS only,
 * no redirects, no signals, paths as they are. */
MUST_USE bool upstream_configure(const struct upstream *upstream, CURL *easy, struct err *err);
