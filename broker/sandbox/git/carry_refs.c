#include "broker/sandbox/git/carry_refs.h"

#include "broker/sandbox/git/git_settings.h"

#define HEADS "refs/heads/"
#define REMOTES "refs/remotes/"

/* When git refuses a batch, this many of its refs are tried one by one. */
enum { REFS_ALONE_MAX = 200 };

/* Not refs/replace/: it would change what the host's git shows of other commits. */
static const char *const NAMESPACES[] = {HEADS, "refs/tags/", "refs/notes/", REMOTES};

static const char *namespace_of(const char *name)
{
    for (size_t i = 0; i < COUNT(NAMESPACES); i++)
        if (git_is_ref(name, NAMESPACES[i]))
            return NAMESPACES[i];
    return NULL;
}

bool ref_is_carried(const char *name)
{
    return namespace_of(name) != NULL;
}

const char *ref_short_name(const char *name)
{
    return name + strlen(namespace_of(name) ?: "");
}

void ref_add_order(struct buf *orders, const char *name, const char *before, const char *after)
{
    buf_printf(orders, "%s %s%c", !after ? "delete" : before ? "update" : "create", name, 0);
    if (after)
        buf_printf(orders, "%s%c", after, 0);
    if (before)
        buf_printf(orders, "%s%c", before, 0);
}

/* For the reflog. */
static char *reason(const struct carrier *carrier)
{
    return text_format("chit: %s %s", carrier->mode == CARRY_BACK ? "discard" : "task",
                       carrier->mirrors->task);
}

static bool send_orders(const struct carrier *carrier, const struct buf *orders, struct err *err)
{
    AUTO_FREE char *message = reason(carrier);

    return !orders->len ||
           git_run(&carrier->git, (struct git_io){buf_reader(orders)}, err, "update-ref",
                   "--no-deref", "-m", message, "--stdin", "-z", NULL);
}

/* Keeps the agent's commit under another name, where the user's own change stands in its way. */
static bool rescue(struct carrier *carrier, const char *name, const char *id, struct err *err)
{
    const char *space = namespace_of(name), *plain = ref_short_name(name);
    AUTO_FREE char *other = text_format("%schit-%s/%s", space, carrier->mirrors->task, plain);

    if (text_equal(space, REMOTES))
        return true;
    carrier->stuck = true;
    if (carrier->mode == CARRY_BACK || !id) {
        carrier_note(carrier, "%s is in use or has moved meanwhile, so it stays as it is", plain);
        return true;
    }
    carrier_note(carrier,
                 "%s is in use or has moved on the host meanwhile, so it stays as it is; the "
                 "agent's version is %s",
                 plain, ref_short_name(other));
    return git_run(&carrier->git, (struct git_io){0}, err, "update-ref", "--no-deref", other, id,
                   NULL);
}

bool refs_in_other_use(const struct mirrors *mirrors, struct mirror *mirror, bool going_back,
                       struct listing *out, struct err *err)
{
    const struct git host = mirror_host(mirrors, mirror);

    if (!state_read_busy(&host, out, err))
        return false;
    for (size_t i = 0; i < mirrors->all.count; i++) {
        const struct mirror *other = mirrors->all.at[i];
        AUTO(listing) base = {0};

        if (!other->own || (going_back && other->adopted) ||
            !text_equal(other->common, mirror->common))
            continue;
        if (!mirror_load(mirrors, other, "base", &base, err))
            return false;
        AUTO_FREE char *branch = state_head_branch(listing_get(&base, HEAD_NAME));
        if (branch)
            listing_put(out, branch, NULL);
    }
    listing_sort(out);
    return true;
}

/* Such as origin/HEAD. */
static bool carry_alias(struct carrier *carrier, const struct difference *change, struct err *err)
{
    const char *name = change->name + 1;

    if (!text_starts(name, REMOTES) || (change->after && !git_is_ref(change->after, REMOTES)) ||
        carrier_standing(carrier, change) != STANDING_DUE)
        return true;
    if (!git_run(&carrier->git, (struct git_io){0}, err, "symbolic-ref",
                 change->after ? name : "--delete", change->after ?: name, NULL))
        return false;
    carrier_done(carrier, change);
    return true;
}

static bool is_alias(const struct difference *change)
{
    return text_starts(change->before, "refs/") || text_starts(change->after, "refs/");
}

static bool is_sound(const struct carrier *carrier, const struct difference *change)
{
    const char *name = change->name + 1;

    if (ref_is_carried(name) &&
        (!change->after || carrier_has_object(carrier, reader_of_text(change->after),
                                              text_starts(name, HEADS) ? "commit" : NULL)))
        return true;
    if (change->after && !git_key_is(name, "refs/@(bisect|rewritten|worktree|prefetch)/*"))
        carrier_note(carrier, "the ref %s was not carried over", name);
    return false;
}

/* Moves the refs of a batch that git has refused, and rescues those that it refuses again. */
static bool move_alone(struct carrier *carrier, const struct differences *due, struct err *err)
{
    for (size_t i = 0; i < due->list.count; i++) {
        const struct difference *change = &due->list.at[i];
        AUTO(buf) order = {0};

        if (i == REFS_ALONE_MAX)
            return false;
        ref_add_order(&order, change->name + 1, change->before, change->after);
        if (send_orders(carrier, &order, err))
            carrier_done(carrier, change);
        else if (strstr(err->message, "File exists") || /* another git has it locked */
                 !rescue(carrier, change->name + 1, change->after, err))
            return false;
    }
    return true;
}

static bool move_refs(struct carrier *carrier, const struct listing *busy, bool deleting,
                      struct err *err)
{
    AUTO(differences) due = {0};
    AUTO(buf) orders = {0};

    EACH_CHANGE(change, carrier, STATE_REF)
    {
        const char *name = change->name + 1;

        /* Remote branches say what the remote has, and a push cannot be taken back. */
        if (deleting != !change->after || is_alias(change) || !is_sound(carrier, change) ||
            (carrier->mode == CARRY_BACK && text_starts(name, REMOTES)))
            continue;
        const enum standing standing = carrier_standing(carrier, change);
        if (standing == STANDING_DUE && !listing_get(busy, name)) {
            ARRAY_ADD(&due.list, *change);
            ref_add_order(&orders, name, change->before, change->after);
        } else if (standing != STANDING_DONE && !rescue(carrier, name, change->after, err)) {
            return false;
        }
    }
    if (!send_orders(carrier, &orders, err))
        return move_alone(carrier, &due, err);
    for (size_t i = 0; i < due.list.count; i++)
        carrier_done(carrier, &due.list.at[i]);
    return true;
}

/* Whether the branch that HEAD is to name will not be at the commit that it has inside. */
static bool branch_is_held(struct carrier *carrier, const char *branch, const char *id)
{
    AUTO_FREE char *name = text_format("%c%s", STATE_REF, branch);

    listing_sort(&carrier->done);
    return mirror_is_shared(carrier->mirror) && !listing_get(&carrier->done, name) &&
           !text_equal(listing_get(&carrier->host, name) ?: "", id);
}

static bool move_head(const struct carrier *carrier, const struct difference *change,
                      struct err *err)
{
    AUTO_FREE char *branch = state_head_branch(change->after);
    AUTO_FREE char *was = state_head_branch(change->before);
    const char *to = branch ? ref_short_name(branch) : change->after;
    /* `git switch -` looks for these words. */
    AUTO_FREE char *message = branch || was
                                  ? text_format("checkout: moving from %s to %s",
                                                was ? ref_short_name(was) : change->before, to)
                                  : reason(carrier);

    if (!branch)
        return git_run(&carrier->git, (struct git_io){0}, err, "update-ref", "--no-deref", "-m",
                       message, "HEAD", to, NULL);
    return text_equal(branch, was) || git_run(&carrier->git, (struct git_io){0}, err,
                                              "symbolic-ref", "-m", message, "HEAD", branch, NULL);
}

static bool carry_head(struct carrier *carrier, const struct difference *change, struct err *err)
{
    AUTO_FREE char *branch = state_head_branch(change->after);
    AUTO_FREE char *was = state_head_branch(change->before);
    const char *id = state_head_id(change->after);
    const enum standing standing = carrier_standing(carrier, change);

    if (standing == STANDING_DONE)
        return true;
    carrier->head_held = true;
    if (branch ? !git_is_ref(branch, HEADS)
               : !carrier_has_object(carrier, reader_of_text(id), "commit")) {
        carrier_note(carrier, "HEAD names no branch or commit inside, so it stays as it is");
        return true;
    }
    if (!branch && standing == STANDING_MOVED)
        return rescue(carrier, HEADS "detached", id, err);
    if (standing == STANDING_MOVED || (branch && branch_is_held(carrier, branch, id))) {
        carrier->stuck = true;
        if (!values_match(branch, was))
            carrier_note(carrier, "HEAD has moved on the host meanwhile, so it does not go to %s",
                         ref_short_name(branch));
        return true;
    }
    if (!move_head(carrier, change, err))
        return false;
    carrier->head_held = false;
    carrier_done(carrier, change);
    return true;
}

bool carry_refs(struct carrier *carrier, struct err *err)
{
    const struct difference *head = carrier_next(carrier, NULL, STATE_HEAD);
    AUTO(listing) busy = {0};

    if (carrier_next(carrier, NULL, STATE_REF) &&
        !refs_in_other_use(carrier->mirrors, carrier->mirror, carrier->mode == CARRY_BACK, &busy,
                           err))
        return false;
    /* Deletions come first, since a branch may be renamed from `a` to `a/b`. */
    if (!move_refs(carrier, &busy, true, err) || !move_refs(carrier, &busy, false, err))
        return false;
    EACH_CHANGE(change, carrier, STATE_REF)
    if (is_alias(change) && ref_is_carried(change->name + 1) && !carry_alias(carrier, change, err))
        return false;
    return !head || carry_head(carrier, head, err);
}

static bool drop_stashed(const struct carrier *carrier, const char *id, struct err *err)
{
    AUTO(buf) list = {0};

    if (!git_run(&carrier->git, (struct git_io){.output = &list}, err, "rev-list", "--walk-reflogs",
                 "refs/stash", "--", NULL))
        return false;
    const char *found = strstr(buf_text(&list), id);
    const size_t line = strlen(id) + 1;
    AUTO_FREE char *entry =
        text_format("refs/stash@{%zu}", found ? (size_t)(found - list.data) / line : 0);
    if (found && list.len == line)
        return git_run(&carrier->git, (struct git_io){0}, err, "update-ref", "-d", "refs/stash", id,
                       NULL);
    return !found || git_run(&carrier->git, (struct git_io){0}, err, "reflog", "delete",
                             "--updateref", "--rewrite", entry, NULL);
}

/* Untracked and ignored files are in a stash's third parent. */
static bool has_untracked(const struct carrier *carrier, const char *id)
{
    AUTO_FREE char *parent = text_format("%s^3", id);

    return git_run(&carrier->git, (struct git_io){0}, IGNORE_ERR, "rev-parse", "--verify", parent,
                   NULL);
}

static int oldest_first(const void *a, const void *b)
{
    return strcmp(((const struct difference *)a)->after, ((const struct difference *)b)->after);
}

bool carry_stash(struct carrier *carrier, struct err *err)
{
    AUTO(differences) added = {0};

    EACH_CHANGE(change, carrier, STATE_STASH)
    {
        const char *id = change->name + 1;
        const bool on_host = listing_get(&carrier->host, change->name);

        if (!change->before && !on_host) {
            if (carrier_has_object(carrier, reader_of_text(id), "commit"))
                ARRAY_ADD(&added.list, *change);
            continue;
        }
        if (!change->after && on_host && carrier->mirrors->keeps_stashes &&
            has_untracked(carrier, id)) {
            carrier_note(carrier,
                         "the agent's stash stays, since it may hold files of yours that "
                         "chit has no copy of:%.200s",
                         strchr(change->before ?: "", ' ') ?: "");
            continue;
        }
        if (!change->after && on_host && !drop_stashed(carrier, id, err))
            return false;
        carrier_done(carrier, change);
    }
    if (added.list.count)
        qsort(added.list.at, added.list.count, sizeof *added.list.at, oldest_first);
    for (size_t i = 0; i < added.list.count; i++) {
        const char *message = strchr(added.list.at[i].after, ' ');

        if (!git_run(&carrier->git, (struct git_io){0}, err, "update-ref", "--create-reflog", "-m",
                     message && message[1] ? message + 1 : "stash", "refs/stash",
                     added.list.at[i].name + 1, NULL))
            return false;
        carrier_done(carrier, &added.list.at[i]);
    }
    return true;
}
