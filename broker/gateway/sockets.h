/* The sockets of libcurl's upstream connections, so that a kept one can be looked at before a
 * request is entrusted to it. libcurl's own look misses a server that has ended TLS. */
#pragma once

#include "base/base.h"

#include <curl/curl.h>

/* For CURLOPT_OPENSOCKETFUNCTION and CURLOPT_CLOSESOCKETFUNCTION. */
curl_socket_t sockets_open(const struct curl_sockaddr *address);
int sockets_close(void *unused, curl_socket_t fd);

/* Whether the connection from this local port is open and has nothing to read, and its server was
 * last heard at most `idle_max` ms ago. */
bool socket_is_fit(int local_port, int64_t idle_max);
