/* What keeping a layer needs besides its files. */
#pragma once

#include "broker/sandbox/work/work.h"

/* Puts each directory that holds a change, with whether it is a bare repository now. */
void layer_note_dirs(const struct work *work, struct listing *out);
/* After the files are in place: disarms those of the directories that have become repositories with
 * something harmful, or have got something harmful since `since`. */
void layer_check_dirs(struct work *work, const struct listing *dirs, int64_t since,
                      struct texts *notes);
/* Makes the layer's empty directories, without which a repository may be none. */
void layer_keep_empty_dirs(const struct work *work);
/* Removes this work from the layer, and the layer if it holds no other directory's. */
MUST_USE bool layer_remove_work(const struct work *work, struct err *err);
