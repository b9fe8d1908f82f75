/* systemd's encrypted credentials, made and opened by its own `systemd-creds`. */
#pragma once

#include "base/buf.h"

/* Both append to `out`. `per_user` is for a user's service, from systemd 256 on. */
MUST_USE bool creds_encrypt(struct reader key, bool per_user, struct buf *out, struct err *err);
MUST_USE bool creds_read(const char *path, bool per_user, struct buf *out, struct err *err);
