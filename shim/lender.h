/* The shim's part in --publish and --connect: it lends sockets to the relay of `chit run`. */
#pragma once

#include "base/err.h"

/* Takes the channel of base/socket_loan.h, and returns once the relay listens inside. */
MUST_USE bool lender_open(int channel, struct err *err);
/* Lends for as long as the process turns its loop. Does nothing without a channel. */
MUST_USE bool lender_start(struct err *err);
