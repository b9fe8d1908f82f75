/* Connections to the task's socket: who may make them, how many, and for how long. */
#pragma once

#include "base/clock.h"
#include "broker/gateway/keeper_link/keeper_link.h"
#include "broker/gateway/net/burst.h"
#include "broker/gateway/net/leaf.h"

#include <sys/queue.h>
#include <sys/types.h>

enum {
    CONNECTIONS_MAX = 256,
    FIRST_REQUEST_TIMEOUT = 30 * SECOND_MS, /* CONNECT and the handshake included */
    NEXT_REQUEST_TIMEOUT = 5 * MINUTE_MS,
    TRANSFER_IDLE_TIMEOUT = 30 * MINUTE_MS, /* not while the keeper is being asked */
};

struct client {
    TAILQ_ENTRY(client) entry;
    int fd;
    pid_t pid;
    int64_t deadline; /* on clock_boot; 0 for none */
    bool served;      /* it has had a reply */
    bool gone;        /* it will send nothing more */
    bool cut;         /* what it has sent is still readable, but must not be served */

    struct ask *ask;     /* about its CONNECT */
    struct buf tunnel;   /* the origin of that */
    bool from_git;       /* by the User-Agent of that */
    struct err *refusal; /* of that, when it is to be told inside the tunnel */
    struct leaf *leaf;

    bool lingering;   /* it has been turned away */
    bool handed_over; /* libmicrohttpd owns `fd` */
    struct MHD_Connection *connection;
    struct burst burst;
    bool suspended;
    struct exchange *exchange;
};

/* Keeps a reference to `uids`, the peers that are let in. */
MUST_USE bool clients_open(int listener, json_t *uids, struct err *err);
/* From now on each connection closes when it has had a reply, or has been idle for a moment. */
void clients_drain(void);
/* Stops accepting, and cuts every connection. */
void clients_close(const struct err *reason);
bool clients_draining(void);
/* Call it each second. Cuts the connections that are past their deadline. */
void clients_sweep(void);
size_t clients_count(void);
struct client *clients_first(void);

/* Ends the connection so that what it was receiving cannot look complete. */
void client_cut(struct client *client, const struct err *reason);
void client_free(struct client *client);

/* Refusals on a connection that no HTTP server has yet. The first has its own recorded. */
void client_refuse(struct client *client, const struct err *err);
void client_turn_away(struct client *client, const struct answer *answer);
/* Starts the time-out anew. */
void client_allow(struct client *client, int64_t ms);
/* Gives the connection to an HTTP server, or frees the client. */
void client_hand_over(struct client *client);
/* While its CONNECT waits for the keeper: a client that hangs up is cut a moment later. */
void client_watch_hang_up(struct client *client);
