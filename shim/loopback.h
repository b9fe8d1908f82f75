/* The sandbox's loopback interface. Addresses and ports are in host byte order. */
#pragma once

#include "base/err.h"

#include <netinet/in.h>

/* Refuses a network namespace with more than loopback, where others could reach the shim's ports
 * and so use the task's grants. */
MUST_USE bool loopback_check_alone(struct err *err);
MUST_USE bool loopback_raise(struct err *err);
/* Gives the interface a further address, if this process may. */
void loopback_add_address(uint32_t address);
/* A SOCK_STREAM listener or a bound SOCK_DGRAM socket that never blocks; or -1 with errno. */
int loopback_listen(int type, uint32_t address, unsigned port);
unsigned loopback_port(int fd);
