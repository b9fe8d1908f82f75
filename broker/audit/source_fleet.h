/* The fleet's log in PostgreSQL. */
#pragma once

#include "broker/audit/source.h"

MUST_USE bool source_open_fleet(const char *url, struct source **out, struct err *err);
