#include "broker/sandbox/git/git_sync.h"

#include "base/clock.h"
#include "broker/sandbox/git/carry_index.h"
#include "broker/sandbox/git/carry_refs.h"
#include "broker/sandbox/git/git_objects.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <unistd.h>

/* For a lock that another git holds. */
enum { CARRY_TRIES = 10, CARRY_PAUSE_MS = 200, HOOK_MAX = 1 << 20 };

static bool is_id_or_none(const char *value)
{
    return !value || git_is_id(reader_of_text(value));
}

/* Puts the refs that the user has moved and the agent has not, unless it has one checked out. */
static void choose_incoming(const struct listing *start, const struct listing *base,
                            const struct listing *host, const struct listing *busy,
                            struct differences *out)
{
    AUTO(differences) changes = listing_compare(base, host);

    for (size_t i = 0; i < changes.list.count; i++) {
        const struct difference *change = &changes.list.at[i];
        const char *name = change->name + 1;

        if (*change->name == STATE_REF && ref_is_carried(name) && !listing_get(busy, name) &&
            !text_starts(ref_short_name(name), "chit-t-") && is_id_or_none(change->before) &&
            is_id_or_none(change->after) &&
            (text_starts(name, "refs/remotes/") ||
             values_match(listing_get(start, change->name), change->before)))
            ARRAY_ADD(&out->list, *change);
    }
}

/* They become part of the start too, since they are not the agent's work. */
static bool bring_in(const struct mirrors *mirrors, struct mirror *mirror, struct err *err)
{
    AUTO(listing) start = {0}, base = {0}, host = {0}, busy = {0}, elsewhere = {0};
    AUTO(differences) incoming = {0};
    AUTO(texts) mounts = {0};
    AUTO(buf) orders = {0};
    const struct git private = mirror_confined(mirrors, mirror, true, &mounts);
    const struct git outer = mirror_host(mirrors, mirror);

    if (!state_read_shared(&outer, (struct state_files){mirror->dir_at, ""}, &host, err) ||
        !mirror_load(mirrors, mirror, "start", &start, err) ||
        !mirror_load(mirrors, mirror, "base", &base, err) ||
        !state_read_busy(&private, &busy, err) ||
        !refs_in_other_use(mirrors, mirror, false, &elsewhere, err))
        return false;
    for (size_t i = 0; i < elsewhere.items.count; i++)
        listing_put(&busy, elsewhere.items.at[i].name, NULL);
    listing_sort(&busy);
    listing_sort(&host);
    choose_incoming(&start, &base, &host, &busy, &incoming);
    for (size_t i = 0; i < incoming.list.count; i++) {
        const struct difference *change = &incoming.list.at[i];

        ref_add_order(&orders, change->name + 1, change->before, change->after);
        listing_put(&start, change->name, change->after);
        listing_put(&base, change->name, change->after);
    }
    listing_sort(&start);
    listing_sort(&base);
    return !orders.len ||
           (git_run(&private, (struct git_io){buf_reader(&orders)}, err, "update-ref", "--no-deref",
                    "-m", "chit: from the host", "--stdin", "-z", NULL) &&
            mirror_save(mirrors, mirror, "base", &base, err) &&
            mirror_save(mirrors, mirror, "start", &start, err));
}

static bool is_locked(const struct err *err)
{
    return strstr(err->message, "File exists") != NULL;
}

static void sync_one(const struct mirrors *mirrors, struct mirror *mirror)
{
    const int64_t private = mirror_fingerprint(mirror, SIDE_PRIVATE);
    AUTO(listing) state = {0};
    struct err err = {0};

    if (private != (mirror->private_seen ?: mirror->seeded) &&
        ((mirror_read(mirrors, mirror, SIDE_PRIVATE, &state, &err) &&
          carry_state(mirrors, mirror, &state, CARRY_LIVE, NULL, &err)) ||
         !is_locked(&err)))
        mirror->private_seen = private;
    if (!mirror_is_shared(mirror))
        return;
    const int64_t host = mirror_fingerprint(mirror, SIDE_HOST);
    /* Cut short, it could leave refs inside that the base lacks, and they would seem the agent's.
     */
    struct mirrors patient = *mirrors;
    patient.tools.interrupt = 0;
    if (host != mirror->host_seen && (bring_in(&patient, mirror, &err) || !is_locked(&err)))
        mirror->host_seen = host;
}

/* Backwards here and below: a worktree's HEAD moves before the branches that it shares. */
void sync_live(struct mirrors *mirrors)
{
    for (size_t i = mirrors->all.count; i-- > 0;)
        if (!mirror_is_direct(mirrors->all.at[i]))
            sync_one(mirrors, mirrors->all.at[i]);
}

/* A pipe would hold git up, and a closed directory would look as if its refs were deleted. */
static bool make_readable(UNUSED void *context, const struct tree_entry *entry)
{
    if (entry->type == DT_DIR)
        tree_unlock(entry);
    else if (entry->type != DT_REG && entry->type != DT_LNK)
        (void)unlinkat(entry->dir, entry->name, 0);
    return true;
}

struct hook_search {
    const struct mirrors *mirrors;
    const struct mirror *mirror;
};

static bool mention_hook(void *context, const struct tree_entry *entry)
{
    const struct hook_search *search = context;
    const struct mirror *mirror = search->mirror;
    AUTO_FREE char *on_host = text_format("%s/%s", mirror->top, entry->path);
    AUTO_FREE char *real = realpath(on_host, NULL);
    AUTO(buf) ours = {0}, theirs = {0};

    (void)tree_read(mirror->root, entry->path, HOOK_MAX, &ours);
    if (real)
        (void)tree_read("/", real + 1, HOOK_MAX, &theirs);
    if (!strchr(entry->name, '.') && !tree_same(mirror->root, mirror->top, entry->path) &&
        !(entry->type == DT_REG && text_equal(buf_text(&ours), buf_text(&theirs))) &&
        !strstr(buf_text(&ours), "\ngit lfs "))
        texts_note(search->mirrors->notes, "git's hook stays in the sandbox: %s", on_host);
    return false;
}

static bool fail(const struct mirrors *mirrors, const struct mirror *mirror, const struct err *err)
{
    texts_note(mirrors->notes, "git's work in %s could not all be carried over: %s",
               mirror_name(mirror), err->message);
    if (!mirror_is_direct(mirror) && access(mirror->root, F_OK) == 0)
        texts_note(mirrors->notes,
                   "`chit keep %s` tries again; the agent's git directory is kept in %s, where git "
                   "would obey the agent's settings",
                   mirrors->task, mirror->root);
    return false;
}

bool sync_read_end(struct mirrors *mirrors, struct mirror *mirror)
{
    AUTO_FREE char *hooks = mirror_inner_path(mirror, mirror->dir, "hooks");
    AUTO_FREE char *head = mirror_inner_path(mirror, mirror->dir, "HEAD");
    AUTO(listing) state = {0};
    struct err err;

    /* The removal of a worktree or a submodule is no change of its state. */
    if (mirror_fingerprint(mirror, SIDE_PRIVATE) == mirror->seeded ||
        (!text_equal(mirror->dir, mirror->top) && !tree_has(mirror->root, head)))
        return true;
    if (!mirror_is_direct(mirror))
        (void)tree_walk(mirror->root, hooks, mention_hook, &(struct hook_search){mirrors, mirror});
    return (mirror_read(mirrors, mirror, SIDE_PRIVATE, &state, &err) &&
            mirror_save(mirrors, mirror, "end", &state, &err) &&
            (!mirror_is_direct(mirror) || mirror_save(mirrors, mirror, "base", &state, &err))) ||
           fail(mirrors, mirror, &err);
}

bool sync_read_ends(struct mirrors *mirrors)
{
    bool whole = true;

    for (size_t i = 0; i < mirrors->all.count; i++) {
        struct mirror *mirror = mirrors->all.at[i];

        if (text_equal(mirror->dir, mirror->top) && !mirror_is_direct(mirror)) {
            (void)chmod(mirror->root, 0700);
            (void)tree_walk(mirror->root, "", make_readable, NULL);
        }
        whole &= sync_read_end(mirrors, mirror);
    }
    return whole;
}

static bool carry_one(const struct mirrors *mirrors, struct mirror *mirror, enum carry_mode mode,
                      bool *stuck, struct err *err)
{
    AUTO(listing) target = {0};

    if (!mirror_load(mirrors, mirror, mode == CARRY_BACK ? "start" : "end", &target, err))
        return false;
    for (unsigned tries = 1; !carry_state(mirrors, mirror, &target, mode, stuck, err); tries++) {
        if (tries == CARRY_TRIES || !is_locked(err))
            return false;
        clock_sleep(CARRY_PAUSE_MS);
    }
    return true;
}

bool sync_carry(struct mirrors *mirrors, enum carry_mode mode, bool *stuck)
{
    bool whole = true;
    struct err err;

    for (size_t i = mirrors->all.count; i-- > 0;) {
        struct mirror *mirror = mirrors->all.at[i];
        const bool due = mode == CARRY_BACK
                             ? !mirror->adopted && mirror_has(mirrors, mirror, "base")
                             : mirror_has(mirrors, mirror, "end");

        if (due && !carry_one(mirrors, mirror, mode, stuck, &err))
            whole = mode == CARRY_LIVE || fail(mirrors, mirror, &err);
    }
    return whole;
}

void sync_tidy(const struct mirrors *mirrors)
{
    for (size_t i = 0; i < mirrors->all.count; i++) {
        const struct mirror *mirror = mirrors->all.at[i];

        if (!mirror_has(mirrors, mirror, "base") || !mirror->checkout || mirror_is_direct(mirror))
            continue;
        carry_refresh_index(mirrors, mirror);
        if (tree_has(mirror->common, "lfs/objects") && !tree_has(mirror->common, "hooks/pre-push"))
            objects_install_lfs_hooks(&mirrors->tools, mirror->checkout, mirror->common);
    }
}
