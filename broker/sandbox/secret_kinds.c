#include "broker/sandbox/secret_kinds.h"

#include "base/json.h"
#include "base/text.h"
#include "broker/sandbox/embedded.h"

#include <fcntl.h>
#include <regex.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SNIFFED_BYTES = 16 << 10 };

/* The end of a path, whose last name may have one "*". This is tried on every file, for which
 * fnmatch would be too slow. */
struct path_ending {
    struct reader dirs;       /* each with its final slash; may be empty */
    struct reader head, tail; /* of the name, around the "*" */
    bool has_star;
    size_t kind;
};

struct path_endings {
    ARRAY(struct path_ending) list;
};

struct secret_kind {
    const char *what, *contains;
    regex_t compiled; /* from `contains`, when it is first needed */
    bool is_compiled;
};

struct secret_kinds {
    json_t *document;
    struct path_endings files, harmless, skipped;
    ARRAY(struct secret_kind) kinds;
};

static void add_endings(struct path_endings *endings, const json_t *patterns, size_t kind)
{
    JSON_EACH (i, pattern, patterns) {
        const char *text = json_string_value(pattern), *slash = strrchr(text, '/');
        const char *name = slash ? slash + 1 : text, *star = strchrnul(name, '*');

        ARRAY_ADD(&endings->list,
                  (struct path_ending){reader_of(text, (size_t)(name - text)),
                                       reader_of(name, (size_t)(star - name)),
                                       reader_of_text(*star ? star + 1 : ""), *star == '*', kind});
    }
}

struct secret_kinds *secret_kinds_load(void)
{
    struct secret_kinds *kinds = NEW(secret_kinds);

    kinds->document = embedded_load("secrets");
    add_endings(&kinds->skipped, json_object_get(kinds->document, "skipped_directories"), 0);
    add_endings(&kinds->harmless, json_object_get(kinds->document, "harmless_files"), 0);
    JSON_EACH (i, kind, json_object_get(kinds->document, "kinds")) {
        add_endings(&kinds->files, json_object_get(kind, "files"), i);
        ARRAY_ADD(&kinds->kinds, (struct secret_kind){json_get_string(kind, "what"),
                                                      json_get_string(kind, "contains")});
    }
    return kinds;
}

void secret_kinds_drop(struct secret_kinds **slot)
{
    AUTO_FREE struct secret_kinds *kinds = MOVE(*slot);

    if (!kinds)
        return;
    for (size_t i = 0; i < kinds->kinds.count; i++)
        if (kinds->kinds.at[i].is_compiled)
            regfree(&kinds->kinds.at[i].compiled);
    free(kinds->kinds.at);
    free(kinds->files.list.at);
    free(kinds->harmless.list.at);
    free(kinds->skipped.list.at);
    json_decref(kinds->document);
}

static bool stands_at(const char *text, struct reader part)
{
    return !part.left || ((uint8_t)*text == *part.at && memcmp(text, part.at, part.left) == 0);
}

static bool name_fits(const struct path_ending *ending, const char *name, size_t len)
{
    const size_t fixed = ending->head.left + ending->tail.left;

    return (ending->has_star ? len >= fixed : len == fixed) && stands_at(name, ending->head) &&
           stands_at(name + len - ending->tail.left, ending->tail);
}

static bool path_fits(const struct path_ending *ending, const char *path)
{
    const char *name = strrchr(path, '/') + 1;

    if (!name_fits(ending, name, strlen(name)) || (size_t)(name - path) <= ending->dirs.left)
        return false;
    const char *dirs = name - ending->dirs.left;
    return dirs[-1] == '/' && stands_at(dirs, ending->dirs);
}

static bool any_fits(const struct path_endings *endings, const char *path)
{
    for (size_t i = 0; i < endings->list.count; i++)
        if (path_fits(&endings->list.at[i], path))
            return true;
    return false;
}

bool secret_kinds_skip(const struct secret_kinds *kinds, const char *path)
{
    return any_fits(&kinds->skipped, path);
}

bool secret_kinds_suspect(const struct secret_kinds *kinds, const char *name)
{
    const size_t len = strlen(name);

    for (size_t i = 0; i < kinds->files.list.count; i++)
        if (name_fits(&kinds->files.list.at[i], name, len))
            return true;
    return false;
}

/* The start of a regular file, without NUL bytes, so that UTF-16 and binary files can be searched.
 * A pipe or a device is not even opened. */
static void sniff(const char *path, struct buf *out)
{
    struct stat info;

    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return;
    char *bytes = buf_reserve(out, SNIFFED_BYTES);
    const ssize_t len = read(fd, bytes, SNIFFED_BYTES);
    size_t kept = 0;
    for (ssize_t i = 0; i < len; i++)
        if (bytes[i])
            bytes[kept++] = bytes[i];
    buf_grew(out, kept);
}

static bool holds(struct secret_kind *kind, const char *path)
{
    AUTO(buf) start = {0};

    sniff(path, &start);
    if (!start.len || !kind->contains)
        return start.len > 0;
    if (!kind->is_compiled && regcomp(&kind->compiled, kind->contains,
                                      REG_EXTENDED | REG_ICASE | REG_NEWLINE | REG_NOSUB) != 0)
        abort();
    kind->is_compiled = true;
    return regexec(&kind->compiled, start.data, 0, NULL, 0) == 0;
}

const char *secret_kinds_judge(struct secret_kinds *kinds, const char *path, const char *real)
{
    if (any_fits(&kinds->harmless, path))
        return NULL;
    for (size_t i = 0; i < kinds->files.list.count; i++) {
        const struct path_ending *ending = &kinds->files.list.at[i];

        if (path_fits(ending, path) && holds(&kinds->kinds.at[ending->kind], real))
            return kinds->kinds.at[ending->kind].what;
    }
    return NULL;
}
