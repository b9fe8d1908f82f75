/* What a gateway must mask besides the credential that goes with a request. An upstream may show
 * under one grant what it was sent under another, so a grant's replies are searched for
 *
 *   - each credential of the task at the top and of its subtasks, until it is dead, and
 *   - each long `static` secret, whichever task uses it, with the values that it had before,
 *
 * whose secret may be sent to one of the grant's origins. A gateway gets only their fingerprints,
 * and none of a secret that mints. The list is
 *
 *   {"key"?, "credentials": {NAME: {"grants": [ids], "prints": [fingerprints]} or null}}
 *
 * With `key` it is whole. Without, it adds to the last one, and null takes a name out. */
#pragma once

#include "broker/keeper/model/tracked_credential.h"

/* The whole list for the task's gateway. */
json_t *mask_list(struct task *task);
/* Tells the gateways of its task of a credential that was just minted, or that is dead. */
void mask_list_update(const struct tracked_credential *tracked, bool dead);
