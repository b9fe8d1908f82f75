/* Starting the broker, running it, and closing it after the drain. */
#pragma once

#include "broker/keeper/model/keeper.h"

/* Runs the broker until it has stopped. `start` is what `chit serve` hands over. */
MUST_USE bool keeper_run(json_t *start, struct err *err);
