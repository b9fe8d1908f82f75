/* Token buckets. */
#pragma once

#include "base/base.h"

/* Zeroed, it is full. */
struct bucket {
    int64_t level, filled_at; /* thousandths of a token; clock_boot */
};

/* The ms until it has a token for one who stands behind others that cost `ahead`. It gains `rate` a
 * second, up to `burst`. */
int64_t bucket_wait(struct bucket *bucket, int64_t rate, int64_t burst, int64_t ahead);
/* Takes `cost` tokens, going into debt if need be. Call bucket_wait first, which refills it. */
void bucket_spend(struct bucket *bucket, int64_t cost);
/* Spends `cost` if that needs no wait. */
MUST_USE bool bucket_take(struct bucket *bucket, int64_t rate, int64_t burst, int64_t cost);
