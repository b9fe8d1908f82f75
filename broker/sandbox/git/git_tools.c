#include "broker/sandbox/git/git_tools.h"

#include "base/text.h"
#include "broker/sandbox/environment.h"
#include "broker/sandbox/path.h"

#include <unistd.h>

/* Takes the directories of the PATH that the agent cannot write, and the first git among them that
 * the sandbox sees. */
static void search_path(const struct layout *layout, struct arena *arena, struct git_tools *out)
{
    struct reader rest = reader_of_text(getenv("PATH"));
    AUTO(buf) path = {0};

    for (struct reader field; reader_field(&rest, ':', &field);) {
        AUTO_FREE char *dir = xstrndup((const char *)field.at, field.left);
        AUTO_FREE char *real = *dir == '/' ? realpath(dir, NULL) : NULL;
        AUTO_FREE char *named = path_join(dir, NULL, "git"), *git = realpath(named, NULL);

        if (!real || layout_lets_write(layout, dir) || layout_lets_write(layout, real))
            continue;
        buf_printf(&path, "%s:", dir);
        if (!out->inner && git && layout_shows(layout, git) && !layout_lets_write(layout, git))
            out->inner = arena_text(arena, git);
    }
    buf_add_text(&path, "/usr/bin:/bin");
    out->path = arena_text(arena, path.data);
    out->inner = out->inner ?: "/usr/bin/git";
}

void git_tools_choose(const struct layout *layout, const char *bwrap, struct arena *arena,
                      struct git_tools *out)
{
    AUTO_FREE char *program = find_on_path(layout, "git");

    *out = (struct git_tools){arena_text(arena, program), .bwrap = arena_text(arena, bwrap)};
    search_path(layout, arena, out);
    /* It sees nothing that the sandbox does not. Each mount costs time, and git needs few. */
    for (const struct mount *mount = layout->mounts; mount; mount = mount->next) {
        const bool needed = mount->chosen ? path_within(out->inner, mount->target) != NULL
                                          : text_starts(mount->target, "/etc/ld") ||
                                                !(path_within(mount->target, "/etc") ||
                                                  path_within(mount->target, "/proc"));

        if (needed && (mount->kind == MOUNT_READ || mount->kind == MOUNT_LINK))
            texts_add(&out->system, mount->kind == MOUNT_READ ? "--ro-bind-try" : "--symlink",
                      mount->source, mount->target, NULL);
    }
}
