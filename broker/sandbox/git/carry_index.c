#include "broker/sandbox/git/carry_index.h"

#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/tree.h"

#include <fcntl.h>

/* What each of three git commands is to read. */
struct index_orders {
    struct buf entries, skipped, intended;
};

static void index_orders_drop(struct index_orders *orders)
{
    buf_drop(&orders->entries);
    buf_drop(&orders->skipped);
    buf_drop(&orders->intended);
}

static bool is_gitlink(const char *value)
{
    return value && (strstr(value, ";" GITLINK_MODE " ") || text_starts(value + 1, GITLINK_MODE));
}

static bool is_sound(const struct carrier *carrier, const char *value)
{
    struct reader stages = reader_of_text(value + 1), mode, id, stage;

    while (state_next_stage(&stages, &mode, &id, &stage)) {
        const bool is_file =
            reader_is(mode, "100644") || reader_is(mode, "100755") || reader_is(mode, "120000");

        if (stage.left != 1 || !strchr("0123", *stage.at) || !git_is_id(id) ||
            !(reader_is(mode, GITLINK_MODE) ||
              (is_file && (*value == INDEX_INTENDED || carrier_has_object(carrier, id, "blob")))))
            return false;
    }
    return !stages.left;
}

/* The flag would hide a file's changes, so it is taken only for one that is not there. */
static bool may_skip(const struct carrier *carrier, const struct difference *change)
{
    const char *checkout = carrier->mirror->checkout;

    return carrier->mode == CARRY_BACK || (change->before && *change->before == INDEX_SKIPPED) ||
           !checkout || !tree_has(checkout, change->name + 1);
}

static bool add_orders(const struct carrier *carrier, const struct difference *change,
                       struct index_orders *orders, struct err *err)
{
    const char *path = change->name + 1;
    struct reader stages = reader_of_text((change->after ?: change->before) + 1), mode, id, stage;

    /* Mode 0 removes every stage. */
    for (bool first = true; state_next_stage(&stages, &mode, &id, &stage); first = false) {
        if (first)
            buf_printf(&orders->entries, "0 %0*d\t%s%c", (int)id.left, 0, path, 0);
        if (change->after && *change->after != INDEX_INTENDED)
            buf_printf(&orders->entries, "%.6s %.*s %c\t%s%c", (const char *)mode.at, (int)id.left,
                       (const char *)id.at, *stage.at, path, 0);
    }
    if (change->after && *change->after == INDEX_SKIPPED && may_skip(carrier, change))
        buf_add(&orders->skipped, path, strlen(path) + 1);
    if (!change->after || *change->after != INDEX_INTENDED)
        return true;
    /* `git add -N` wants to see a file. */
    buf_add(&orders->intended, path, strlen(path) + 1);
    return tree_write(carrier->git.work_tree, path, reader_of_text(""), err);
}

static bool send_orders(const struct git *git, const struct index_orders *orders, struct err *err)
{
    return git_run(git, (struct git_io){buf_reader(&orders->entries)}, err, "update-index", "-z",
                   "--index-info", NULL) &&
           (!orders->skipped.len ||
            git_run(git, (struct git_io){buf_reader(&orders->skipped)}, err, "update-index",
                    "--skip-worktree", "-z", "--stdin", NULL)) &&
           (!orders->intended.len ||
            git_run(git, (struct git_io){buf_reader(&orders->intended)}, err, "--literal-pathspecs",
                    "add", "--intent-to-add", "--force", "--sparse", "--pathspec-from-file=-",
                    "--pathspec-file-nul", NULL));
}

/* Git distrusts the times of files that are no older than the index, and looks at those files when
 * it writes one. Here it cannot see them, so the index keeps its old time. */
static bool rewrite(const struct carrier *carrier, const struct index_orders *orders,
                    struct err *err)
{
    AUTO_FREE char *index = text_format("%s/index", carrier->mirror->dir_at);
    struct stat before;
    const bool existed = stat(index, &before) == 0;
    const bool sent = send_orders(&carrier->git, orders, err);

    if (existed)
        (void)utimensat(AT_FDCWD, index, (struct timespec[]){before.st_atim, before.st_mtim}, 0);
    return tree_remove(carrier->mirrors->store, "empty", err) &&
           tree_make_dir(carrier->mirrors->store, "empty", err) && sent;
}

bool carry_index(struct carrier *carrier, struct err *err)
{
    AUTO(index_orders) orders = {0};
    AUTO(differences) due = {0};

    EACH_CHANGE(change, carrier, STATE_INDEX)
    {
        /* `git status` enters a submodule and obeys its settings, which are checked at the end. */
        if (carrier->mode == CARRY_LIVE && is_gitlink(change->after) && !is_gitlink(change->before))
            continue;
        if (!git_is_path(change->name + 1) ||
            (change->after && !is_sound(carrier, change->after))) {
            carrier_note(carrier, "a broken entry of the index was not carried over: %s",
                         change->name + 1);
        } else if (carrier_standing(carrier, change) == STANDING_DUE) {
            ARRAY_ADD(&due.list, *change);
            if (!add_orders(carrier, change, &orders, err))
                return false;
        }
    }
    if (due.list.count && !rewrite(carrier, &orders, err))
        return false;
    for (size_t i = 0; i < due.list.count; i++)
        carrier_done(carrier, &due.list.at[i]);
    return true;
}

void carry_refresh_index(const struct mirrors *mirrors, const struct mirror *mirror)
{
    AUTO(git_settings) settings = {0};
    AUTO(texts) options = {0};
    const struct git git = {&mirrors->tools, mirror->dir, .work_tree = mirror->checkout,
                            .cwd = mirror->checkout, .options = &options};

    if (!mirror->checkout || mirror_is_direct(mirror) ||
        !git_settings_read(&git, &settings, IGNORE_ERR))
        return;
    git_without_filters(&settings, true, &options);
    (void)git_run(&git, (struct git_io){0}, IGNORE_ERR, "update-index", "-q", "--unmerged",
                  "--ignore-submodules", "--refresh", NULL);
}
