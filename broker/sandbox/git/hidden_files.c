#include "broker/sandbox/git/hidden_files.h"

#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

enum { EXCLUDE_FILE_MAX = 4 << 20 };

static void add_exclusion(struct buf *rules, const char *path)
{
    buf_add_text(rules, "\n/");
    for (; *path; path++)
        buf_printf(rules, "%s%c", strchr("*?[\\ ", *path) ? "\\" : "", *path == '\n' ? '?' : *path);
    buf_add_char(rules, '\n');
}

/* The mark on a tracked file becomes part of the start, so that it is not taken for the agent's. */
static bool tell(const struct mirrors *mirrors, struct mirror *mirror, const struct texts *paths,
                 struct err *err)
{
    AUTO_FREE char *exclude = mirror_inner_path(mirror, mirror->common, "info/exclude");
    AUTO(listing) start = {0};
    AUTO(buf) rules = {0}, tracked = {0};
    AUTO(texts) mounts = {0};
    const struct git private = mirror_confined(mirrors, mirror, true, &mounts);

    if (!mirror_load(mirrors, mirror, "start", &start, err))
        return false;
    (void)tree_read(mirror->root, exclude, EXCLUDE_FILE_MAX, &rules);
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *name = text_format("%c%s", STATE_INDEX, paths->at[i]);
        char *entry = (char *)listing_get(&start, name);

        add_exclusion(&rules, paths->at[i]);
        if (!entry)
            continue;
        *entry = INDEX_SKIPPED;
        buf_add(&tracked, paths->at[i], strlen(paths->at[i]) + 1);
    }
    /* Where git cannot mark one, as in a conflict, it refuses to add it, which is safe. */
    const bool marked =
        tracked.len && git_run(&private, (struct git_io){buf_reader(&tracked)}, err, "update-index",
                               "--skip-worktree", "-z", "--stdin", NULL);
    return tree_write(mirror->root, exclude, buf_reader(&rules), err) &&
           (!marked || mirror_save(mirrors, mirror, "start", &start, err));
}

bool hidden_files_tell_git(struct mirrors *mirrors, const struct hiding *hiding, struct err *err)
{
    for (size_t i = 0; i < mirrors->all.count; i++) {
        struct mirror *mirror = mirrors->all.at[i];
        AUTO(texts) paths = {0};

        for (size_t k = 0; mirror->checkout && k < hiding->covered.count; k++) {
            const struct hidden_path *hidden = &hiding->covered.at[k];
            const char *rest = path_within(hidden->source, mirror->checkout);

            if (rest && *rest && !hidden->is_directory && git_is_path(rest + 1))
                texts_add(&paths, rest + 1, NULL);
        }
        if (paths.count && !mirror_is_direct(mirror) && !tell(mirrors, mirror, &paths, err))
            return false;
    }
    return true;
}
