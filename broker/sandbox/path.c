#include "broker/sandbox/path.h"

#include "base/text.h"

const char *path_within(const char *path, const char *dir)
{
    size_t len = text_equal(dir, "/") ? 0 : strlen(dir);

    return strncmp(path, dir, len) == 0 && (path[len] == '/' || !path[len]) ? path + len : NULL;
}

char *path_join(const char *base, const char *home, const char *path)
{
    if (home && (text_equal(path, "~") || text_starts(path, "~/")))
        return text_format("%s%s", home, path + 1);
    return *path == '/' ? xstrdup(path) : text_format("%s/%s", base, path);
}

void path_tidy(char *path)
{
    struct reader rest = reader_of_text(path), segment;
    size_t len = 0;

    while (reader_field(&rest, '/', &segment)) {
        if (reader_is(segment, "..")) {
            const char *slash = memrchr(path, '/', len);
            len = slash ? (size_t)(slash - path) : 0;
        } else if (segment.left && !reader_is(segment, ".")) {
            path[len++] = '/';
            memmove(path + len, segment.at, segment.left);
            len += segment.left;
        }
    }
    path[len ? len : 1] = '\0';
}

bool path_up(char *path)
{
    char *slash = strrchr(path, '/');

    if (!slash || text_equal(path, "/"))
        return false;
    slash[slash == path] = '\0';
    return true;
}
