/* This host's chain. Each page comes from the broker if it answers, otherwise from the database,
 * so a reading goes on across a stop and a start. */
#pragma once

#include "broker/audit/source.h"

/* Borrows both, and either may be NULL. Nothing is opened before it is read. */
struct source *source_local(const char *socket, const char *database);
