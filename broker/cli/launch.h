/* Starting the keeper. */
#pragma once

#include "broker/settings/settings.h"

/* Unseals and becomes the keeper. It returns only on failure. */
MUST_USE bool launch_in_place(const struct settings *settings, struct err *err);
/* Starts a detached keeper unless another command just did, and waits until it answers. */
MUST_USE bool launch_detached(const struct settings *settings, struct err *err);
