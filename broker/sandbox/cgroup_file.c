#include "broker/sandbox/cgroup_file.h"

#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>

enum { CONTENTS_MAX = 16 << 20 };

char *cgroup_file_read(const char *dir, const char *name)
{
    AUTO_FREE char *path = text_format("%s/%s", dir, name);
    AUTO(buf) contents = {0};

    if (!file_read(path, CONTENTS_MAX, &contents, IGNORE_ERR))
        buf_drop(&contents);
    return buf_take(&contents);
}

bool cgroup_file_write(const char *dir, const char *name, const char *fmt, ...)
{
    AUTO_FREE char *path = text_format("%s/%s", dir, name);
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CLOEXEC);
    va_list args;

    va_start(args, fmt);
    const bool written = file >= 0 && vdprintf(file, fmt, args) > 0;
    va_end(args);
    return written;
}
