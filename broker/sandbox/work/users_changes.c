#include "broker/sandbox/work/users_changes.h"

#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"
#include "broker/sandbox/work/baseline.h"

/* Without its flag, which the two sides need not share. */
static const char *stages_of(const struct listing *state, const char *name)
{
    const char *entry = listing_get(state, name);

    return entry ? entry + 1 : NULL;
}

void users_changes_discount(struct work *work, struct mirror *mirror, const char *root,
                            const char *saved, struct candidates *candidates)
{
    AUTO(listing) host = {0}, base = {0}, end = {0};

    if (mirror_is_direct(mirror) ||
        !mirror_read(&work->mirrors, mirror, SIDE_HOST, &host, IGNORE_ERR) ||
        !mirror_load(&work->mirrors, mirror, "base", &base, IGNORE_ERR) ||
        !mirror_load(&work->mirrors, mirror, "end", &end, IGNORE_ERR))
        return;
    for (size_t i = 0; i < candidates->list.count; i++) {
        struct candidate *one = &candidates->list.at[i];
        AUTO_FREE char *path = path_join(root, NULL, one->path);

        if (one->git || baseline_of(work, path) != mirror)
            continue;
        AUTO_FREE char *name =
            text_format("%c%s", STATE_INDEX, path_within(path, mirror->checkout) + 1);
        const char *staged = stages_of(&host, name), *stage = staged ? strstr(staged, " 0;") : NULL;
        if (values_match(staged, stages_of(&base, name)) ||
            values_match(staged, stages_of(&end, name)) ||
            (staged ? !stage || *listing_get(&host, name) != INDEX_PLAIN : one->exists) ||
            !tree_remove(saved, one->path, IGNORE_ERR))
            continue;
        AUTO_FREE char *was =
            staged ? text_format("%c0 %.*s", WAS_IN_GIT, (int)(stage - staged), staged) : NULL;
        one->was = arena_text(&work->arena, was);
    }
}
