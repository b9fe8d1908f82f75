#include "broker/sandbox/git/carry.h"

#include "broker/sandbox/git/carry_index.h"
#include "broker/sandbox/git/carry_refs.h"
#include "broker/sandbox/git/git_objects.h"
#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/git/settings_out.h"
#include "broker/sandbox/tree.h"

/* An unfinished command that has a directory, and the file by which it is known to be there. */
static const char *const MARKERS[] = {"rebase-merge/head-name", "sequencer/todo",
                                      "rebase-apply/next", NULL};

static void carrier_drop(struct carrier *carrier)
{
    differences_drop(&carrier->changes);
    listing_drop(&carrier->base);
    listing_drop(&carrier->host);
    listing_drop(&carrier->types);
    listing_drop(&carrier->done);
}

static const char *target_file(const struct carrier *carrier, const char *name)
{
    AUTO_FREE char *key = text_format("%c%s", STATE_FILE, name);

    return listing_get(carrier->target, key);
}

/* `exec` runs a command, and `label` and its kin name files. */
static bool only_picks(const char *todo)
{
    struct reader lines = reader_of_text(todo);

    for (struct reader line; reader_field(&lines, '\n', &line);) {
        line = reader_trim(line);
        AUTO_FREE char *word = xstrndup((const char *)line.at, line.left);
        word[strcspn(word, " \t")] = '\0';
        if (*word != '#' &&
            !TEXT_IN(word, "", "pick", "p", "revert", "reword", "r", "edit", "e", "squash", "s",
                     "fixup", "f", "drop", "d", "break", "b", "noop"))
            return false;
    }
    return true;
}

/* A symbolic ORIG_HEAD would have the next `git reset` overwrite the branch that it names. */
static bool file_is_harmless(const struct carrier *carrier, const char *name)
{
    if (text_starts(name, "sequencer/"))
        return only_picks(target_file(carrier, "sequencer/todo"));
    if (!text_starts(name, "rebase-merge/"))
        return !strchr(name, '/') && !text_starts(target_file(carrier, name), "ref:");
    const char *head = target_file(carrier, "rebase-merge/head-name") ?: "";
    AUTO_FREE char *branch = xstrndup(head, strlen(head) - (*head != '\0'));
    return only_picks(target_file(carrier, "rebase-merge/git-rebase-todo")) &&
           (git_is_ref(branch, "refs/heads/") || text_equal(branch, "detached HEAD"));
}

/* NULL for the text removes it, and with a marker its directory. */
static bool write_file(const struct carrier *carrier, const char *name, const char *text,
                       struct err *err)
{
    const char *dir = carrier->mirror->dir_at;
    AUTO_FREE char *first = xstrndup(name, strcspn(name, "/"));

    if (state_file_is_ref(dir, "", name)) {
        AUTO_FREE char *id = text ? xstrndup(text, strspn(text, "0123456789abcdef")) : NULL;

        return (id && !carrier_has_object(carrier, reader_of_text(id), NULL)) ||
               git_run(&carrier->git, (struct git_io){0}, err, "update-ref", "--no-deref",
                       id ? name : "-d", id ?: name, NULL);
    }
    return text ? tree_write(dir, name, reader_of_text(text), err)
                : tree_remove(dir, text_index(name, MARKERS) >= 0 ? first : name, err);
}

static bool carry_file(struct carrier *carrier, const struct difference *change, struct err *err)
{
    const char *name = change->name + 1;
    AUTO_FREE char *first = xstrndup(name, strcspn(name, "/"));

    if (change->after && !file_is_harmless(carrier, name)) {
        carrier_note(carrier,
                     "an unfinished command was not carried over, since its %s could do "
                     "harm; `git status` shows where it stopped",
                     first);
        return true;
    }
    if (carrier_standing(carrier, change) != STANDING_DUE)
        return true;
    if (!write_file(carrier, name, change->after, err))
        return false;
    carrier_done(carrier, change);
    return true;
}

static bool is_harmless(const struct carrier *carrier, const struct difference *change)
{
    const struct listing *state = carrier->mirror->adopted ? NULL : &carrier->host;
    const char *key = change->name + 1;

    /* The branch to merge means something else without its remote. */
    if (change->after && git_key_is(key, "branch.*.merge")) {
        AUTO_FREE char *name =
            text_format("%.*sremote", (int)(strlen(change->name) - strlen("merge")), change->name);
        const char *remote = listing_get(carrier->target, name);

        if (remote && !setting_is_harmless(state, name + 1, NULL, remote))
            return false;
    }
    return setting_is_harmless(state, key, change->before, change->after);
}

static bool set_values(const struct git *git, const char *key, const char *values, struct err *err)
{
    struct reader rest = reader_of_text(values), value = rest;
    const bool is_list = git_key_is(key, "*.@(fetch|merge)");
    enum { NOT_SET = 5 };

    if (!git_run(git, (struct git_io){.allowed = NOT_SET}, err, "config", "--local", "--unset-all",
                 key, NULL))
        return false;
    for (bool first = true; values && (is_list ? reader_field(&rest, '\n', &value) : first);
         first = false) {
        AUTO_FREE char *text = xstrndup((const char *)value.at, value.left);

        if (!git_run(git, (struct git_io){0}, err, "config", "--local", "--add", key, text, NULL))
            return false;
    }
    return true;
}

static bool carry_setting(struct carrier *carrier, const struct difference *change, struct err *err)
{
    const char *key = change->name + 1;
    /* The format and the work tree of an adopted repository are chit's to set. */
    const bool is_fixed = carrier->mirror->adopted && git_key_is(key, "@(core|extensions).*") &&
                          (!change->after || setting_is_harmless(NULL, key, NULL, change->after));

    if (is_fixed || setting_is_trivial(key))
        return true;
    if (carrier->mode != CARRY_BACK && !is_harmless(carrier, change)) {
        carrier_note(carrier, "git's setting stays in the sandbox: %s%s%.200s", key,
                     change->after ? " = " : " was removed", change->after ?: "");
        return true;
    }
    if (carrier_standing(carrier, change) != STANDING_DUE)
        return true;
    if (!set_values(&carrier->git, key, change->after, err))
        return false;
    carrier_done(carrier, change);
    return true;
}

static bool carry_changes(struct carrier *carrier, struct err *err)
{
    if (!mirror_read(carrier->mirrors, carrier->mirror, SIDE_HOST, &carrier->host, err) ||
        !objects_import(carrier->mirrors, carrier->mirror, &carrier->changes, &carrier->host,
                        &carrier->types, err))
        return false;
    EACH_CHANGE(change, carrier, STATE_SHALLOW)
    carrier_done(carrier, change);
    if (!carry_refs(carrier, err) || !carry_stash(carrier, err))
        return false;
    EACH_CHANGE(change, carrier, STATE_SETTING)
    if (!carry_setting(carrier, change, err))
        return false;
    if (carrier->head_held)
        return true;
    EACH_CHANGE(change, carrier, STATE_FILE)
    if (!carry_file(carrier, change, err))
        return false;
    return carry_index(carrier, err);
}

static bool advance_base(struct carrier *carrier, struct err *err)
{
    listing_sort(&carrier->done);
    if (!carrier->done.items.count)
        return true;
    for (size_t i = 0; i < carrier->done.items.count; i++) {
        const char *name = carrier->done.items.at[i].name;

        listing_put(&carrier->base, name, listing_get(carrier->target, name));
    }
    listing_sort(&carrier->base);
    return mirror_save(carrier->mirrors, carrier->mirror, "base", &carrier->base, err);
}

bool carry_state(const struct mirrors *mirrors, struct mirror *mirror, const struct listing *target,
                 enum carry_mode mode, bool *stuck, struct err *err)
{
    AUTO(carrier) carrier = {mirrors, mirror, mode, mirror_host(mirrors, mirror), .target = target};

    if (!mirror_load(mirrors, mirror, "base", &carrier.base, err))
        return false;
    carrier.changes = listing_compare(&carrier.base, target);
    const bool carried = !carrier.changes.list.count || carry_changes(&carrier, err);
    if (stuck)
        *stuck |= carrier.stuck;
    /* Also after a failure, for what was done before it. */
    return advance_base(&carrier, err) && carried;
}
