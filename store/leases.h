/* The rows of live leases. They are authenticated, and are deleted when the lease ends. */
#pragma once

#include "store/store.h"

enum { ID_SIZE = 24, TOKEN_HASH_SIZE = 32 };

struct lease_row {
    int64_t number; /* the seq of its `issue` record, so that keys ascend */
    char task[ID_SIZE], grant[ID_SIZE];
    uint8_t token_hash[TOKEN_HASH_SIZE];
    int64_t issued_at, expires_at; /* Unix ms */
    int64_t deadline;              /* clock_boot */
    uint32_t flags;
};

MUST_USE bool lease_row_put(struct store *store, const struct lease_row *row, struct err *err);
MUST_USE bool lease_row_delete(struct store *store, int64_t number, struct err *err);
typedef bool lease_row_visit(void *context, const struct lease_row *row, struct err *err);
/* In the order of their numbers. With no `visit`, it only checks them. */
MUST_USE bool lease_row_each(struct store *store, lease_row_visit *visit, void *context,
                             struct err *err);
/* For store/ only: authenticates every row, which is under `old`, under the current keys. */
MUST_USE bool leases_reseal(struct store *store, const struct keys *old, struct err *err);
