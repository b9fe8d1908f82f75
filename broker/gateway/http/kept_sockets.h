/* The sockets of libcurl's upstream connections, so that a kept one can be looked at before a
 * request is entrusted to it. libcurl's own look misses a server that has ended TLS. */
#pragma once

#include "base/base.h"

#include <curl/curl.h>

/* For CURLOPT_OPENSOCKETFUNCTION and CURLOPT_CLOSESOCKETFUNCTION. */
curl_socket_t kept_socket_open(const struct curl_sockaddr *address);
int kept_socket_close(void *unused, curl_socket_t fd);

/* Whether the kept connection from this local port may carry a request to the origin. Losing a
 * `repeatable` one costs only another attempt. */
bool kept_socket_is_fit(int local_port, const char *origin, bool repeatable);
