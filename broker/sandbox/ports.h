/* The ports of --publish and --connect, and their listeners. */
#pragma once

#include "base/json.h"

#include <netinet/in.h>

enum { PORTS_MAX = 64 }; /* for each flag */

/* `localhost` may mean either, so each end listens on both and tries both, in this order. */
static const int LOOPBACK_FAMILIES[] = {AF_INET, AF_INET6};

struct port {
    bool published; /* connections come from the host; otherwise they go there */
    unsigned host, inside;
    int listeners[COUNT(LOOPBACK_FAMILIES)]; /* -1 where there is none */
};

struct ports {
    struct port at[2 * PORTS_MAX];
    size_t count;
};

/* Reads the values of both flags, either of which may be NULL, and listens on the host. */
MUST_USE bool ports_open(const json_t *publish, const json_t *connect, struct ports *out,
                         struct err *err);
void ports_drop(struct ports *ports);
/* Adds them to a request for a task, for its first record. */
void ports_declare(const struct ports *ports, json_t *request);

/* Each makes a fresh socket of that family use loopback. Failure sets errno. */
MUST_USE bool port_listen(int fd, int family, unsigned number);
MUST_USE bool port_begin_connect(int fd, int family, unsigned number);
