#include "broker/gateway/http/attempt.h"

#include "base/clock.h"
#include "base/json.h"
#include "broker/gateway/http/pool.h"
#include "broker/gateway/http/sockets.h"
#include "broker/gateway/net/address.h"

#include <sys/param.h>

enum { SAFE_IDLE_MIN = 100, SAFE_IDLE_MAX = 30 * SECOND_MS, ORIGINS_MAX = 1024 };

/* By origin, the longest in ms that one of its connections was seen to idle and stay open. */
static json_t *longest_idle;

/* Every server closes a connection that has idled for long enough, and a request that meets that
 * close on its way is lost. So one that cannot be repeated stays well within what was seen to be
 * safe. */
static bool is_fit(const struct send_attempt *attempt, int local_port)
{
    int64_t idle = socket_idle_time(local_port);
    int64_t longest = json_get_integer(longest_idle, attempt->origin);

    if (idle > longest) {
        if (!longest_idle || json_object_size(longest_idle) == ORIGINS_MAX) {
            json_decref(longest_idle);
            longest_idle = json_object();
        }
        (void)json_object_set_new(longest_idle, attempt->origin, json_integer(idle));
    }
    return idle >= 0 &&
           (attempt->repeatable || idle <= MIN(MAX(longest / 2, SAFE_IDLE_MIN), SAFE_IDLE_MAX));
}

/* The address is checked as it is used, so a name that changes its answer gains nothing. */
static curl_socket_t on_open_socket(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
    struct send_attempt *attempt = arg;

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
    struct send_attempt *attempt = arg;

    (void)address, (void)local_address, (void)port;
    if (attempt->sent)
        return CURL_PREREQFUNC_ABORT;
    attempt->passed_over = !attempt->connected_anew && !is_fit(attempt, local_port);
    attempt->sent = !attempt->passed_over && upstream_peer_is_trusted(attempt->easy);
    return attempt->sent ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

bool attempt_attach(struct send_attempt *attempt, CURL *easy)
{
    attempt->easy = easy;
    return !curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open_socket) &&
           !curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, attempt) &&
           !curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, sockets_close) &&
           !curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_sending) &&
           !curl_easy_setopt(easy, CURLOPT_PREREQDATA, attempt);
}
