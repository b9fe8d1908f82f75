/* A task's rate, which it shares with its subtasks.
 *
 *   new ask --+-- ends access ---------------------------------------+
 *             +-- nobody waits, and the rate and the pace allow it --+--> judged
 *             +-- the queue has room --> waits --> its turn comes ---+
 *             |                            +--> its client hangs up --> counted in the summary
 *             +-- otherwise ------------------> 429 ------------------> counted in the summary
 *
 * The rate lets a long burst through. The pace spreads that burst out while other tasks are busy
 * too, so that it does not take the machine from them. Subtasks and approvals each take a sync of
 * their own, so an ask for one may then wait in a second, slower queue, and is judged again. */
#pragma once

#include "broker/keeper/channel/ask.h"

/* Runs a new ask, now or in its turn, or refuses it if the queue is full. */
void rate_admit(struct ask *ask);
/* Queues an ask that limiter_charge_sync turned down. False if that queue is full. */
bool rate_await_sync(struct ask *ask);
/* Ends a queued ask whose client has hung up. */
void rate_cancel(struct ask *ask);
/* Takes an ask out of its queue, if it is in one. */
void rate_leave(struct ask *ask);
