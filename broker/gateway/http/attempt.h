/* One try at sending a transfer's request, and the connection that libcurl finds for it.
 *
 * By itself libcurl would send any request again, up to five times, when a kept connection dies
 * before the reply. Here it may send once. Whether to try again is the transfer's decision. */
#pragma once

#include "broker/upstream/upstream.h"

struct send_attempt {
    /* Set by the owner before attempt_attach. */
    const char *origin;
    bool guard_address; /* it may reach only public addresses */
    bool repeatable;    /* losing it costs only another attempt */

    CURL *easy;
    bool connected_anew;  /* otherwise libcurl has offered a kept connection */
    bool address_refused; /* by the guard */
    bool passed_over;     /* the kept connection was unfit. Nothing was sent, and it is closed */
    bool sent;            /* some of the request may have reached the server */
};

/* `attempt` must outlive the handle's transfer. */
MUST_USE bool attempt_attach(struct send_attempt *attempt, CURL *easy);
