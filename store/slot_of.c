#include "store/slot_of.h"

#include "store/internal.h"

int64_t store_slot_of(const char *path, const struct unseal *unseal)
{
    AUTO(store) *store = NULL;
    struct err err;

    if (!store_open_reader(path, &store, &err) || !keys_allocate(store, &err) ||
        !slots_unseal(store, unseal, &err))
        return 0;
    return store->state.slot_id;
}
