/* Token buckets. */
#pragma once

#include "base/base.h"

/* Zeroed, it is full. */
struct bucket {
    int64_t level, filled_at; /* thousandths of a token; clock_boot */
};

/* Takes `cost` tokens if it has at least one, so it may go into debt. It gains `rate` a second, up
 * to `burst`. */
MUST_USE bool bucket_take(struct bucket *bucket, int64_t rate, int64_t burst, int64_t cost);
