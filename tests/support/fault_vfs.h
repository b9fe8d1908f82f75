/* A SQLite VFS that fails a chosen write, truncation or sync, and can lose what was not synced. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct fault_plan {
    int32_t countdown; /* the operation that brings this to 0 fails; 0 fails none */
    int32_t lasting;   /* whether all later ones fail too */
    int32_t struck;    /* how many have failed */
    int32_t lying;     /* whether syncs report success and do nothing */
    int32_t sync_ms;   /* how much longer each sync takes */
};

/* Becomes the default VFS, and follows `plan` as it changes. With `remember`, syncs are simulated
 * in memory, for fault_vfs_lose_power. */
void fault_vfs_install(struct fault_plan *plan, bool remember);

/* With all connections closed: puts each file back as it was at its last sync, plus the given share
 * of the later writes, picked by `seed`. */
void fault_vfs_lose_power(unsigned percent_kept, unsigned seed);
/* With all connections closed: takes the files as they are to be durable. */
void fault_vfs_forget(void);
