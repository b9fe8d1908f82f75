/* Tells gateways how to read their tasks' requests, and what to mask in the replies.
 *
 * An upstream may show under one grant what it was sent under another. So besides the credential
 * that goes with a request, a grant's replies are searched for
 *
 *   - each credential of the task at the top and of its subtasks, until it is dead, and
 *   - each long `static` secret, whichever task uses it, with the values that it had before,
 *
 * whose secret may be sent to one of the grant's origins. A gateway gets only their fingerprints,
 * and none of a secret that mints. */
#pragma once

#include "broker/keeper/model/tracked_credential.h"
#include "broker/wire/message.h"

/* All of it, for the task's gateway. It borrows from the model. */
struct routing routing_of(struct task *task);
void routing_drop(struct routing *routing);

/* Whether a grant of the task at the top has a secret for one of this grant's origins. */
bool routing_expects_mask(struct grant *grant);

/* Sends it anew to the gateways of the task and its subtasks; to all if it is NULL. */
void routing_send(const struct task *task);
/* Tells the gateways of its task of a credential that was just minted, or that is dead. */
void routing_send_credential(const struct tracked_credential *tracked, bool dead);
