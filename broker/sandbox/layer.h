/* The layer of --overlay. LAYER/changes mirrors the sandbox's paths, and holds what was written. */
#pragma once

#include "broker/sandbox/bwrap.h"

/* Creates the layer, and refuses a layout or a bubblewrap that cannot have one. The layer is this
 * run's alone while `lock` is open. */
MUST_USE bool layer_open(const char *layer, const struct layout *layout, const char *bwrap,
                         int *lock, struct err *err);
/* Makes the directories for one writable mount, and adds all of its arguments but the target. */
void layer_add_overlay(const char *layer, const struct mount *mount, struct invocation *invocation);
/* Removes the kernel's own directories, whose mode would get in the way of `rm -r`. */
void layer_close(const char *layer, const struct layout *layout);
/* Takes the lock that a run holds. */
MUST_USE bool layer_lock(const char *layer, int *out, struct err *err);
