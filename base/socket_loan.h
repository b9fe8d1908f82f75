/* Passes fresh TCP sockets out of a network namespace. A socket stays in the namespace that made
 * it, so `chit run` can listen and connect in its sandbox, while no socket of the host's network
 * ever enters that.
 *
 * The channel is a SOCK_SEQPACKET pair. A request is one byte, AF_INET or AF_INET6, and its reply
 * is that byte, with a socket if one could be made. AF_UNSPEC says that the command may start. */
#pragma once

#include "base/base.h"

enum loan_step { LOAN_ENDED, LOAN_SERVED, LOAN_READY };

/* Inside: waits for one request, and serves it. */
enum loan_step socket_loan_serve(int channel);

/* Outside: a socket that never blocks, or -1. It waits up to `ms`, or without limit for -1. */
int socket_loan_take(int channel, int family, int ms);
void socket_loan_say_ready(int channel);
