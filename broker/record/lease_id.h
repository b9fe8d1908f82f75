/* A lease's id is "l-" and its number, which is the seq of its `issue` record. */
#pragma once

#include "base/clock.h"

struct short_text lease_id_format(int64_t number);
/* 0, which no lease has, for NULL and for any text that is not an id. */
int64_t lease_id_parse(const char *id);
