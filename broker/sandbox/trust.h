/* Puts the task's CA in the system's, Java's and NSS's trust stores, by links to the files that the
 * keeper writes in the task's directory. schemas/sandbox/trust.json has the places. */
#pragma once

#include "broker/sandbox/layout.h"

/* For a layout that has the user's mounts. `variables` are the sandbox's. A store that the user has
 * mounted by name stays as it is. */
void trust_add(struct layout *layout, const json_t *variables);
