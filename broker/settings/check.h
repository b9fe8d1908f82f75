/* The rules of config.json. schemas/settings.schema.json states the same ones. */
#pragma once

#include "base/err.h"

MUST_USE bool settings_check(const json_t *config, struct err *err);
