#include "broker/gateway/attempt.h"

#include "broker/gateway/address.h"
#include "broker/gateway/pool.h"
#include "broker/gateway/sockets.h"

/* The address is checked as it is used, so a name that changes its answer gains nothing. */
static curl_socket_t on_open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    struct attempt *attempt = arg;

    (void)purpose;
    if (attempt->sent)
        return CURL_SOCKET_BAD;
    if (attempt->guard_address && !upstream_maps(pool_upstream(), attempt->origin) &&
        !upstream_proxies(pool_upstream(), attempt->origin) && !address_is_public(&address->addr)) {
        attempt->address_refused = true;
        return CURL_SOCKET_BAD;
    }
    attempt->connected_anew = true;
    return sockets_open(address);
}

/* libcurl calls this each time that it is about to send the request. */
static int before_sending(void *arg, char *address, char *local_address, int port, int local_port)
{
    struct attempt *attempt = arg;

    (void)address, (void)local_address, (void)port;
    if (attempt->sent)
        return CURL_PREREQFUNC_ABORT;
    attempt->passed_over =
        !attempt->connected_anew && !socket_is_fit(local_port, attempt->idle_max);
    attempt->sent = !attempt->passed_over && upstream_peer_is_trusted(attempt->easy);
    return attempt->sent ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

bool attempt_attach(struct attempt *attempt, CURL *easy)
{
    attempt->easy = easy;
    return !curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open_socket) &&
           !curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, attempt) &&
           !curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, sockets_close) &&
           !curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_sending) &&
           !curl_easy_setopt(easy, CURLOPT_PREREQDATA, attempt);
}
