#include "shim/aliases.h"

#include "base/file.h"
#include "base/text.h"

struct mount_line {
    struct reader device;
    struct buf root, point; /* in the file system, and here; both empty for "/" */
};

static void mount_line_drop(struct mount_line *line)
{
    buf_drop(&line->root);
    buf_drop(&line->point);
}

static void read_path(struct reader field, struct buf *out)
{
    static const char *const escapes[][2] = {
        {"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}};
    uint8_t c;

    buf_truncate(out, 0);
    reader_chop(&field, "/");
    while (field.left) {
        size_t i = 0;

        while (i < COUNT(escapes) && !reader_skip(&field, escapes[i][0]))
            i++;
        if (i < COUNT(escapes))
            buf_add_text(out, escapes[i][1]);
        else if (reader_byte(&field, &c))
            buf_add_char(out, (char)c);
    }
}

static bool next_mount(struct reader *table, struct mount_line *out)
{
    struct reader line, id, parent, root, point;

    while (reader_field(table, '\n', &line)) {
        if (reader_until(&line, " ", &id) && reader_until(&line, " ", &parent) &&
            reader_until(&line, " ", &out->device) && reader_until(&line, " ", &root) &&
            reader_until(&line, " ", &point)) {
            read_path(root, &out->root);
            read_path(point, &out->point);
            return true;
        }
    }
    return false;
}

/* What follows `dir` in `path`, or NULL. */
static const char *below(const char *path, const char *dir)
{
    const char *rest = text_starts(path, dir) ? path + strlen(dir) : NULL;

    return rest && (*rest == '/' || !*rest) ? rest : NULL;
}

/* Of the mounts on the way to `dir`, the deepest and then the latest is the one that shows. */
static void locate(struct reader table, const char *dir, struct reader *device, struct buf *inner)
{
    AUTO(mount_line) line = {0};

    for (size_t deepest = 0; next_mount(&table, &line);) {
        const char *rest = below(dir, buf_text(&line.point));

        if (!rest || line.point.len < deepest)
            continue;
        deepest = line.point.len;
        *device = line.device;
        buf_truncate(inner, 0);
        buf_printf(inner, "%s%s", buf_text(&line.root), rest);
    }
}

static bool check_mount(const struct mount_line *line, const char *inner, const char *dir,
                        struct err *err)
{
    const char *whole = below(inner, buf_text(&line->root));
    const char *part = below(buf_text(&line->root), inner);

    if (!whole && !part)
        return true;
    AUTO_FREE char *alias = text_format("%s%s", buf_text(&line->point), whole ? whole : "");
    AUTO_FREE char *original = text_format("%s%s", dir, part ? part : "");
    /* The shim is the same for every task, and is sometimes mounted among the programs. A mount
     * that another covers shows nothing. */
    if (below(alias, dir) || text_equal(part, "/chit-shim") || !file_is_same(alias, original))
        return true;
    return err_set(err, ERR_FORBIDDEN, "mount the task's directory once, and nothing above it",
                   "cannot hide %s from a subtask: it can also be reached as %s", original, alias);
}

bool mounts_check_sole_path(const struct buf *table, const char *dir, struct err *err)
{
    struct reader lines = reader_of(buf_text(table), table->len), device = {0};
    AUTO(mount_line) line = {0};
    AUTO(buf) inner = {0};

    locate(lines, dir, &device, &inner);
    if (!device.left)
        return err_set(err, ERR_UNSUPPORTED, "mount the task's directory into the sandbox",
                       "cannot hide %s from a subtask: no mount holds it", dir);
    while (next_mount(&lines, &line)) {
        if (line.device.left == device.left &&
            memcmp(line.device.at, device.at, device.left) == 0 &&
            !check_mount(&line, buf_text(&inner), dir, err))
            return false;
    }
    return true;
}
