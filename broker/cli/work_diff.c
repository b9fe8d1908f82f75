#include "broker/cli/work_diff.h"

#include "broker/cli/print.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/tree.h"

#include <stdio.h>
#include <unistd.h>

enum { COMMITS_PATCH_MAX = 32 << 20, PATH_COLUMN_MAX = 60 };

static bool is_shown(const struct file_change *change)
{
    return !change->quiet && (!change->git || (change->git > GIT_INERT && !change->in_place));
}

static bool is_comparable(const struct file_change *change)
{
    return change->had == change->saved_before && change->has == change->saved_after;
}

/* Git compares two directories, so the files to show are linked into a pair of their own. */
static bool lay_out(const struct work *work, int64_t area, const char *dir, struct err *err)
{
    static const char *const sides[] = {"a", "b"};

    for (size_t k = 0; k < COUNT(sides); k++) {
        AUTO_FREE char *side = work_side(work, area, sides[k]);

        if (!tree_remove(dir, sides[k], err) || !tree_make_dir(dir, sides[k], err))
            return false;
        for (size_t i = 0; i < work->files.count; i++) {
            const struct file_change *change = &work->files.at[i];
            AUTO_FREE char *path = text_format("%s/%s", sides[k], change->path);

            if (change->area == area && is_shown(change) && is_comparable(change) &&
                (k ? change->has : change->had) && !tree_copy(side, change->path, dir, path, err))
                return false;
        }
    }
    return true;
}

/* As a bare repository that does not exist, git reads no .gitattributes of the agent's. */
static bool compare(const struct work *work, int64_t area, const char *form, struct buf *out,
                    struct err *err)
{
    AUTO_FREE char *dir = work_side(work, area, "shown");
    const struct git git = {&work->mirrors.tools, "/nonexistent", .cwd = dir, .plain = true};
    const bool compared =
        lay_out(work, area, dir, err) &&
        git_run(&git, (struct git_io){.output = out, .slow = true, .allowed = 1}, err, "-c",
                "core.quotePath=false", "diff", "--no-index", "--no-prefix", "--no-renames",
                "--no-color", "--no-ext-diff", form,
                text_equal(form, "--numstat") ? "-z" : "--patch", "a", "b", NULL);

    return tree_remove("/", dir + 1, IGNORE_ERR) && compared;
}

static const char *colour_of(struct reader line)
{
    if (reader_skip(&line, "diff ") || reader_skip(&line, "+++ ") || reader_skip(&line, "--- "))
        return "\033[1m";
    return reader_peek(&line) == '+'   ? "\033[32m"
           : reader_peek(&line) == '-' ? "\033[31m"
           : reader_peek(&line) == '@' ? "\033[36m"
                                       : "";
}

/* A terminal gets no control character but the tab: with one, a line could hide itself. */
static void print_patch(struct reader patch, const char *indent)
{
    const bool on_terminal = isatty(STDOUT_FILENO), coloured = on_terminal && !getenv("NO_COLOR");
    AUTO(buf) out = {0};

    for (struct reader line; reader_field(&patch, '\n', &line);) {
        buf_printf(&out, "%s%s", indent, coloured ? colour_of(line) : "");
        if (!on_terminal)
            buf_add(&out, line.at, line.left);
        for (bool more = on_terminal; more;) {
            struct reader part = line;
            AUTO(buf) text = {0};

            more = reader_until(&line, "\t", &part);
            buf_add_lossless(&text, part);
            buf_add_printable(&out, buf_text(&text));
            buf_add_text(&out, more ? "\t" : "");
        }
        buf_add_text(&out, coloured ? "\033[m\n" : "\n");
    }
    (void)fwrite(buf_text(&out), 1, out.len, stdout);
}

/* Puts "+ADDED -REMOVED" by path. A record is two counts, and the path on each side. */
static void read_counts(struct reader records, struct listing *out)
{
    struct reader added, removed;

    while (reader_until(&records, "\t", &added) && reader_until(&records, "\t", &removed) &&
           git_next(&records)) {
        const char *before = git_next(&records), *after = git_next(&records);
        AUTO_FREE char *counts = text_format("+%.*s -%.*s", (int)added.left, (const char *)added.at,
                                             (int)removed.left, (const char *)removed.at);

        if (before && after)
            listing_put(out, (*before == 'a' ? before : after) + strlen("a/"),
                        reader_is(added, "-") ? "binary" : counts);
    }
    listing_sort(out);
}

static const char *standing(const struct work *work, const struct file_change *change)
{
    if (work->stage == WORK_DISCARDED && !change->in_place)
        return "  (discarded)";
    if (work->layer)
        return change->in_place && work->stage != WORK_KEPT ? "  (kept)" : "";
    return change->in_place ? "" : "  (set aside)";
}

/* Without `counts`, only the files that a patch cannot show. */
static void print_files(const struct work *work, int64_t area, const struct listing *counts)
{
    AUTO(listing) rows = {0};
    int width = 0;

    for (size_t i = 0; i < work->files.count; i++) {
        const struct file_change *change = &work->files.at[i];

        if (change->area != area || !is_shown(change) || (!counts && is_comparable(change)))
            continue;
        listing_put(&rows, change->path, integer_format((int64_t)i).text);
        if ((int)strlen(change->path) > width && strlen(change->path) <= PATH_COLUMN_MAX)
            width = (int)strlen(change->path);
    }
    listing_sort(&rows);
    for (size_t i = 0; i < rows.items.count; i++) {
        const struct file_change *change =
            &work->files.at[strtoull(rows.items.at[i].value, NULL, 10)];

        print_line("%-7s  %-*s  %s%s",
                   !change->had  ? "new"
                   : change->has ? "changed"
                                 : "deleted",
                   width, change->path,
                   is_comparable(change) ? listing_get(counts, change->path) ?: ""
                                         : "no copy to compare",
                   standing(work, change));
    }
}

static bool print_area(const struct work *work, int64_t area, bool stat, struct err *err)
{
    AUTO(buf) output = {0};
    AUTO(listing) counts = {0};
    size_t i = 0;

    while (i < work->files.count &&
           !(work->files.at[i].area == area && is_shown(&work->files.at[i])))
        i++;
    if (i == work->files.count)
        return true;
    if (!compare(work, area,
                 stat                    ? "--numstat"
                 : isatty(STDOUT_FILENO) ? "--patch"
                                         : "--binary",
                 &output, err))
        return false;
    if (!text_equal(work->areas.at[area].root, work->workdir) || area > 0)
        print_line("in %s:", work->areas.at[area].root);
    if (stat)
        read_counts(buf_reader(&output), &counts);
    print_files(work, area, stat ? &counts : NULL);
    if (!stat)
        print_patch(buf_reader(&output), "");
    return true;
}

bool diff_print(const struct work *work, bool stat, struct err *err)
{
    AUTO(buf) commits = {0};

    for (size_t i = 0; i < work->history.count; i++)
        print_line("%s", work->history.at[i]);
    /* Indented, so that `git apply` passes over it. */
    if (tree_read(work->dir, COMMITS_PATCH, COMMITS_PATCH_MAX, &commits)) {
        print_line("the commits also hold changes that are not in the checkout's files%s",
                   stat ? "; `chit diff` shows them" : ":");
        if (!stat)
            print_patch(buf_reader(&commits), "    ");
    }
    for (size_t i = 0; i < work->areas.count; i++)
        if (!print_area(work, (int64_t)i, stat, err))
            return false;
    return true;
}
