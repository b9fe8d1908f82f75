/* How the keeper and the gateways reach upstreams with libcurl: roots, proxy and host mapping. */
#pragma once

#include "base/buf.h"

#include <curl/curl.h>

struct upstream;

/* Before upstream_open, in a process that sends master secrets: libcurl wipes what it frees. */
void upstream_wipe_freed_memory(void);

/* Once in a process, before any thread starts. `settings` is
 * {"ca_pem"?, "connect_to"?: ["HOST:PORT:ADDR:PORT"], "proxy"?, "no_proxy"?}, where `ca_pem` holds
 * certificates that add to the system's roots. The result may be shared between threads. */
MUST_USE bool upstream_open(const json_t *settings, struct upstream **out, struct err *err);
void upstream_drop(struct upstream **slot);

/* Sets a handle up: verified TLS, the host mapping, only the configured proxy, HTTP and HTTPS only,
 * no redirects, no signals, paths as they are. Call it again after curl_easy_reset. */
MUST_USE bool upstream_configure(const struct upstream *upstream, CURL *easy, struct err *err);

/* Says why a transfer ended with `code`, and returns false. */
bool upstream_failure(CURL *easy, CURLcode code, struct err *err);

/* For the address guard; `origin` is in normal form. upstream_maps says whether `connect_to` gives
 * the address, and upstream_proxies whether the connection is sure to go to the proxy. Either way
 * the admin chose the address. */
bool upstream_maps(const struct upstream *upstream, const char *origin);
bool upstream_proxies(const struct upstream *upstream, const char *origin);
