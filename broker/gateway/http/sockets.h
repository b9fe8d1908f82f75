/* The sockets of libcurl's upstream connections, so that a kept one can be looked at before a
 * request is entrusted to it. libcurl's own look misses a server that has ended TLS. */
#pragma once

#include "base/base.h"

#include <curl/curl.h>

/* For CURLOPT_OPENSOCKETFUNCTION and CURLOPT_CLOSESOCKETFUNCTION. */
curl_socket_t sockets_open(const struct curl_sockaddr *address);
int sockets_close(void *unused, curl_socket_t fd);

/* For how many ms the server of the connection from this local port has been silent. -1 if it has
 * closed or sent something unasked, or if the connection cannot be told from another. */
int64_t socket_idle_time(int local_port);
