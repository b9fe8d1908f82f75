#include "broker/sandbox/work/chronicle.h"

#include "broker/sandbox/git/carry_refs.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

enum { REFS_SHOWN_MAX = 50, COMMITS_SHOWN_MAX = 50, PATHS_SHOWN_MAX = 500, PATCH_MAX = 16 << 20 };

struct chronicle {
    struct work *work;
    struct mirror *mirror;
    struct git git;
    struct buf known;     /* "^ID" lines: the commits that the repository had */
    char *prefix;         /* names the repository, unless it is the working directory's */
    const char *checkout; /* that has the branch being described */
    struct listing base;
    struct listing *commits;
    struct buf *patch;
};

static void chronicle_drop(struct chronicle *chronicle)
{
    buf_drop(&chronicle->known);
    listing_drop(&chronicle->base);
    free(chronicle->prefix);
}

/* Runs `git log` on the commits that are new in `id`. */
static bool log_new(const struct chronicle *chronicle, const char *id, const struct texts *options,
                    struct buf *out)
{
    AUTO(texts) words = {0};
    AUTO(buf) input = {0};

    buf_printf(&input, "%s\n%s", id, buf_text(&chronicle->known));
    texts_add(&words, "--literal-pathspecs", "log", "--ignore-missing", "--stdin", "--no-color",
              "--no-ext-diff", "--no-textconv", "--no-notes", "--no-renames", "--root", NULL);
    texts_add_all(&words, options);
    return git_run_words(&chronicle->git, (struct git_io){buf_reader(&input), out}, &words,
                         IGNORE_ERR);
}

/* Adds those of the commits' paths that no changed file accounts for. False if there are none. */
static bool add_unseen_paths(const struct chronicle *chronicle, const char *id,
                             struct texts *options)
{
    const struct work *work = chronicle->work;
    AUTO(texts) listing_options = {0};
    AUTO(listing) paths = {0};
    AUTO(buf) names = {0};

    texts_add(&listing_options, "--format=", "--name-only", "-z", "--ignore-submodules", NULL);
    (void)log_new(chronicle, id, &listing_options, &names);
    struct reader rest = buf_reader(&names);
    for (const char *name; (name = git_next(&rest));)
        if (*name)
            listing_put(&paths, name, "");
    for (size_t i = 0; i < work->files.count; i++) {
        AUTO_FREE char *path = work_path(work, &work->files.at[i]);
        const char *inside = path_within(path, chronicle->checkout);

        if (inside && *inside && !work->files.at[i].quiet)
            listing_put(&paths, inside + 1, NULL);
    }
    listing_sort(&paths);
    texts_add(options, "--", NULL);
    for (size_t i = 0; paths.items.count <= PATHS_SHOWN_MAX && i < paths.items.count; i++)
        texts_add(options, paths.items.at[i].name, NULL);
    return paths.items.count > 0;
}

/* The files show what is checked out. Other branches, and what was committed and then undone in the
 * files, would go unseen. */
static void add_patch(const struct chronicle *chronicle, const char *id, bool checked_out)
{
    AUTO(texts) options = {0};

    texts_add(&options, "--patch", "--full-history", "--reverse", "--format=commit %h %s", NULL);
    if (chronicle->patch->len < PATCH_MAX &&
        (!checked_out || add_unseen_paths(chronicle, id, &options)))
        (void)log_new(chronicle, id, &options, chronicle->patch);
}

static void add_commits(struct chronicle *chronicle, const char *id, bool checked_out)
{
    AUTO(texts) options = {0};
    AUTO(buf) output = {0};
    size_t count = 0;
    struct reader short_id, subject;

    texts_add(&options, "--format=%h %s", NULL);
    if (!git_is_id(reader_of_text(id)) || !log_new(chronicle, id, &options, &output))
        return;
    struct reader lines = buf_reader(&output);
    while (reader_until(&lines, " ", &short_id) && reader_until(&lines, "\n", &subject)) {
        const char *name = arena_copy(&chronicle->commits->arena, short_id);

        listing_put(chronicle->commits, name, "");
        if (++count <= COMMITS_SHOWN_MAX)
            texts_printf(&chronicle->work->history, "  %s %.*s", name,
                         (int)(subject.left < 200 ? subject.left : 200), (const char *)subject.at);
    }
    if (count > COMMITS_SHOWN_MAX)
        texts_printf(&chronicle->work->history, "  and %zu more", count - COMMITS_SHOWN_MAX);
    if (count)
        add_patch(chronicle, id, checked_out);
    /* Each commit is listed once. */
    buf_printf(&chronicle->known, "^%s\n", id);
}

static bool was_carried(const struct chronicle *chronicle, const struct difference *change)
{
    return chronicle->work->layer ||
           values_match(listing_get(&chronicle->base, change->name), change->after);
}

static void describe_ref(struct chronicle *chronicle, const struct difference *change,
                         bool checked_out)
{
    const char *name = change->name + 1;
    const char *kind = text_starts(name, "refs/tags/")    ? "tag"
                       : text_starts(name, "refs/notes/") ? "notes"
                                                          : "branch";
    struct texts *history = &chronicle->work->history;

    if (!change->after)
        texts_printf(history, "%s%s %s was deleted; it was at %.12s", chronicle->prefix, kind,
                     ref_short_name(name), change->before);
    else if (!change->before)
        texts_printf(history, "%s%s %s is new, at %.12s", chronicle->prefix, kind,
                     ref_short_name(name), change->after);
    else
        texts_printf(history, "%s%s %s moved from %.12s to %.12s%s", chronicle->prefix, kind,
                     ref_short_name(name), change->before, change->after,
                     was_carried(chronicle, change) ? "" : ", in the sandbox only");
    if (change->after && *kind != 'n')
        add_commits(chronicle, change->after, checked_out);
}

static void describe_head(struct chronicle *chronicle, const struct difference *change)
{
    AUTO_FREE char *was = state_head_branch(change->before),
                   *now = state_head_branch(change->after);

    if (!now && change->after) {
        texts_printf(&chronicle->work->history, "%sHEAD is detached, at %.12s", chronicle->prefix,
                     change->after);
        add_commits(chronicle, change->after, chronicle->mirror->has_baseline);
    } else if (now && !text_equal(was, now)) {
        texts_printf(&chronicle->work->history, "%sHEAD went from %s to %s", chronicle->prefix,
                     was ? ref_short_name(was) : "a detached commit", ref_short_name(now));
    }
}

/* Whether a checkout whose files are compared has this branch at the end. */
static bool is_checked_out(struct chronicle *chronicle, const char *name)
{
    const struct mirrors *mirrors = &chronicle->work->mirrors;

    for (size_t i = 0; i < mirrors->all.count; i++) {
        struct mirror *other = mirrors->all.at[i];
        AUTO(listing) end = {0};

        if (!other->has_baseline || !text_equal(other->common, chronicle->mirror->common) ||
            !mirror_load(mirrors, other, "end", &end, IGNORE_ERR))
            continue;
        AUTO_FREE char *branch = state_head_branch(listing_get(&end, HEAD_NAME));
        if (text_equal(branch, name)) {
            chronicle->checkout = other->checkout;
            return true;
        }
    }
    return false;
}

static void describe_changes(struct chronicle *chronicle, const struct differences *changes)
{
    struct texts *history = &chronicle->work->history;
    const struct difference *head = NULL;
    size_t refs = 0, staged = 0;

    for (size_t i = 0; i < changes->list.count; i++) {
        const struct difference *change = &changes->list.at[i];
        const char *name = change->name + 1;

        staged += *change->name == STATE_INDEX;
        if (*change->name == STATE_HEAD)
            head = change;
        else if (*change->name == STATE_STASH && !change->before != !change->after)
            texts_printf(history, "%s%s the stash:%.200s", chronicle->prefix,
                         change->after ? "added to" : "taken from",
                         strchr(change->after ?: change->before, ' ') ?: "");
        else if (*change->name == STATE_REF && ref_is_carried(name) &&
                 !text_starts(name, "refs/remotes/") && ++refs <= REFS_SHOWN_MAX)
            describe_ref(chronicle, change, is_checked_out(chronicle, name));
    }
    if (refs > REFS_SHOWN_MAX)
        texts_printf(history, "%s%zu more branches and tags changed", chronicle->prefix,
                     refs - REFS_SHOWN_MAX);
    chronicle->checkout = chronicle->mirror->checkout;
    if (head)
        describe_head(chronicle, head);
    else if (staged)
        texts_printf(history, "%sthe index changed for %zu %s", chronicle->prefix, staged,
                     staged == 1 ? "file" : "files");
}

static void add_known(const struct listing *start, struct buf *known)
{
    for (size_t i = 0; i < start->items.count; i++) {
        const struct listed *item = &start->items.at[i];
        const char *id = *item->name == STATE_HEAD ? state_head_id(item->value) : item->value;

        if ((*item->name == STATE_REF || *item->name == STATE_HEAD) &&
            git_is_id(reader_of_text(id)))
            buf_printf(known, "^%s\n", id);
    }
}

static void describe_mirror(struct work *work, struct mirror *mirror, struct listing *commits,
                            struct buf *patch)
{
    struct mirrors *mirrors = &work->mirrors;
    const struct mirror *shared = mirrors_find(mirrors, mirror->common);
    const bool is_main = text_equal(mirror->common, mirrors->all.at[0]->common);
    const bool on_host = !work->layer && !work->stranded && !mirror_is_direct(mirror);
    AUTO(listing) start = {0}, end = {0}, shared_start = {0};
    AUTO(texts) mounts = {0};
    AUTO(chronicle) chronicle = {
        work,
        mirror,
        .commits = commits,
        .patch = patch,
        .git = on_host ? mirror_host(mirrors, mirror)
                       : mirror_confined(mirrors, mirror, false, &mounts),
        .prefix =
            is_main ? xstrdup("") : text_format("%s: ", work_shown(work, mirror_name(mirror))),
    };

    if (!mirror_load(mirrors, mirror, "start", &start, IGNORE_ERR) ||
        !mirror_load(mirrors, mirror, "base", &chronicle.base, IGNORE_ERR) ||
        !mirror_load(mirrors, mirror, "end", &end, IGNORE_ERR))
        return;
    AUTO(differences) changes = listing_compare(&start, &end);
    add_known(&start, &chronicle.known);
    if (shared && shared != mirror &&
        mirror_load(mirrors, shared, "start", &shared_start, IGNORE_ERR))
        add_known(&shared_start, &chronicle.known);
    describe_changes(&chronicle, &changes);
}

void chronicle_write(struct work *work)
{
    AUTO(listing) commits = {0};
    AUTO(buf) patch = {0};

    for (size_t i = 0; i < work->mirrors.all.count; i++) {
        struct mirror *mirror = work->mirrors.all.at[i];

        if (!mirror->adopted && mirror_has(&work->mirrors, mirror, "end"))
            describe_mirror(work, mirror, &commits, &patch);
    }
    listing_sort(&commits);
    work->commits = (int64_t)commits.items.count;
    if (patch.len >= PATCH_MAX) {
        buf_truncate(&patch, PATCH_MAX);
        buf_add_text(&patch, "\nThere is more, which `git log --patch` shows.\n");
    }
    if (patch.len)
        (void)!tree_write(work->dir, COMMITS_PATCH, buf_reader(&patch), IGNORE_ERR);
}
