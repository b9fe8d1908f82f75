/* What a task's rate keeps between requests. link.h has the functions of rate.c. */
#pragma once

#include "base/list.h"
#include "base/loop.h"
#include "broker/keeper/bucket.h"

/* Asks that wait for a bucket to refill, oldest first. Zeroed, it is empty and the bucket full. */
struct queue {
    struct bucket bucket;
    struct list asks;
    size_t count, bytes;
    int64_t cost; /* of all that wait, in requests */
    struct timer next_turn;
};

/* Of a task at the top, which shares it with its subtasks. */
struct limiter {
    struct queue requests;
    struct queue syncs; /* asks that were judged, and need a subtask or an approval */
    bool sync_is_due;   /* the ask that is running has left `syncs` because its turn came */
    struct bucket pace;
    int64_t batch, batch_commit; /* asks let through since that commit, as COUNT_COMMITS counts */
};
