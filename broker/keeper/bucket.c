#include "broker/keeper/bucket.h"

#include "base/clock.h"

#include <sys/param.h>

bool bucket_take(struct bucket *bucket, int64_t rate, int64_t burst, int64_t cost)
{
    int64_t now = clock_boot(), full = burst * SECOND_MS;
    int64_t earned = bucket->filled_at ? MIN(now - bucket->filled_at, HOUR_MS) * rate : full;

    bucket->level = MIN(full, bucket->level + earned);
    bucket->filled_at = now;
    if (bucket->level < SECOND_MS)
        return false;
    bucket->level -= cost * SECOND_MS;
    return true;
}
