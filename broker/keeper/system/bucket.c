#include "broker/keeper/system/bucket.h"

#include "base/clock.h"

#include <sys/param.h>

int64_t bucket_wait(struct bucket *bucket, int64_t rate, int64_t burst, int64_t ahead)
{
    int64_t now = clock_boot(), full = burst * SECOND_MS;
    int64_t earned = bucket->filled_at ? MIN(now - bucket->filled_at, HOUR_MS) * rate : full;

    bucket->level = MIN(full, bucket->level + earned);
    bucket->filled_at = now;
    int64_t lacking = (ahead + 1) * SECOND_MS - bucket->level;
    return lacking > 0 ? howmany(lacking, rate) : 0;
}

void bucket_spend(struct bucket *bucket, int64_t cost)
{
    bucket->level -= cost * SECOND_MS;
}

bool bucket_take(struct bucket *bucket, int64_t rate, int64_t burst, int64_t cost)
{
    if (bucket_wait(bucket, rate, burst, 0) > 0)
        return false;
    bucket_spend(bucket, cost);
    return true;
}
