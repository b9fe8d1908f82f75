/* The small files through which a cgroup is read and set. */
#pragma once

#include "base/base.h"

/* A new string, which is empty if the file cannot be read. */
NEVER_NULL char *cgroup_file_read(const char *dir, const char *name);
/* On failure, errno has the cause. */
PRINTF(3, 4) bool cgroup_file_write(const char *dir, const char *name, const char *fmt, ...);
