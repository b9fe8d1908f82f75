/* A list of what everybody may read in the host's /etc. Making it takes a few milliseconds, so a
 * thread does that while the broker creates the task. */
#pragma once

#include "base/arena.h"
#include "base/buf.h"

#include <pthread.h>
#include <sys/types.h>

struct etc_entry {
    const char *path; /* below /etc */
    mode_t mode;
    dev_t device; /* with `inode`, 0 for a link */
    ino_t inode;
};

/* Zeroed, it is empty. */
struct etc_scan {
    json_t *rules;                   /* schemas/sandbox/etc.json */
    ARRAY(struct etc_entry) entries; /* each directory is followed by what it holds */
    struct buf versions;             /* differs whenever a copy of these entries could */
    struct arena paths;
    pthread_t thread;
    bool running;
};

void etc_scan_start(struct etc_scan *scan);
/* Call it before reading the scan, and before a fork. It may be called again. */
void etc_scan_await(struct etc_scan *scan);
void etc_scan_drop(struct etc_scan *scan);
