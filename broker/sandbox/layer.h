/* The layer of --overlay. LAYER/changes mirrors the sandbox's paths, and holds what was written. */
#pragma once

#include "broker/sandbox/layout.h"

struct layer_dirs {
    char *changes, *work;
};

/* Creates the layer, and refuses a layout or a bubblewrap that cannot have one. The layer is this
 * run's alone while `lock` is open. */
MUST_USE bool layer_open(const char *layer, const struct layout *layout, const char *bwrap,
                         int *lock, struct err *err);
/* For one writable mount. On failure errno has the cause. */
MUST_USE bool layer_dirs_make(const char *layer, const struct mount *mount, struct layer_dirs *out);
void layer_dirs_drop(struct layer_dirs *dirs);
/* Removes the kernel's own directories, whose mode would get in the way of `rm -r`. */
void layer_close(const char *layer, const struct layout *layout);
