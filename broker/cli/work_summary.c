#include "broker/cli/work_summary.h"

#include "broker/cli/print.h"
#include "broker/cli/pushes.h"
#include "broker/sandbox/git/loose.h"
#include "broker/sandbox/work/obeyed.h"
#include "broker/sandbox/work/shelf.h"

#include <inttypes.h>
#include <stdio.h>

enum { NAMES_SHOWN_MAX = 5, NOTES_SHOWN_MAX = 12 };

struct short_text summary_count(int64_t count, const char *one, const char *many)
{
    struct short_text counted;

    (void)snprintf(counted.text, sizeof counted.text, "%" PRId64 " %s", count,
                   count == 1 ? one : many);
    return counted;
}

static void add_sentence(struct texts *out, const char *start, const struct texts *names,
                         size_t max)
{
    AUTO(buf) line = {0};

    for (size_t i = 0; i < names->count && i < max; i++)
        buf_printf(&line, "%s%s", i ? ", " : "", names->at[i]);
    if (names->count > max)
        buf_add_text(&line, ", and more");
    if (names->count)
        texts_printf(out, "%s: %s", start, line.data);
}

static void name_files(const struct work *work, bool (*chosen)(const struct file_change *),
                       struct texts *names)
{
    for (size_t i = 0; i < work->files.count; i++) {
        AUTO_FREE char *path = work_path(work, &work->files.at[i]);

        if (chosen(&work->files.at[i]))
            texts_add(names, work_shown(work, path), NULL);
    }
}

static bool is_obeyed_in_place(const struct file_change *change)
{
    return change->obeyed && change->in_place;
}

static bool is_set_aside(const struct file_change *change)
{
    return change->obeyed && !change->in_place;
}

static bool is_held_git_file(const struct file_change *change)
{
    return change->git > GIT_INERT && !change->in_place;
}

static bool replaces_ignored(const struct file_change *change)
{
    return change->quiet && change->had && !change->in_place && !change->git &&
           !obeyed_in_dependencies(change->path);
}

static bool lacks_copy(const struct file_change *change)
{
    return change->had && !change->saved_before && !change->git;
}

/* Each of these is named: one that went unnamed could be the one that matters. */
void summary_obeyed(const struct work *work, struct texts *out)
{
    AUTO(texts) in_place = {0}, aside = {0}, held = {0}, replaced = {0};

    name_files(work, is_obeyed_in_place, &in_place);
    name_files(work, is_set_aside, &aside);
    name_files(work, is_held_git_file, &held);
    name_files(work, replaces_ignored, &replaced);
    add_sentence(out, "`chit keep` would replace or delete ignored files of yours", &replaced,
                 NAMES_SHOWN_MAX);
    add_sentence(out, "changed, and obeyed by tools on this host", &in_place, SIZE_MAX);
    add_sentence(out,
                 work->layer ? "tools on this host would obey, after `chit keep`"
                             : "set aside until `chit keep`, since tools on this host obey them",
                 &aside, SIZE_MAX);
    if (!work->layer)
        add_sentence(out, "set aside until `chit keep PATH`, since git obeys them", &held,
                     NAMES_SHOWN_MAX);
}

void summary_lasting(const struct work *work, struct texts *out)
{
    AUTO(texts) uncopied = {0};

    if (!work->pushes)
        texts_printf(out, "any pushes stay; `chit audit log --task %s` shows them",
                     work->mirrors.task);
    else if (*work->pushes)
        texts_printf(out, "pushed, which cannot be taken back: %s", work->pushes);
    if (work->layer)
        return;
    name_files(work, lacks_copy, &uncopied);
    add_sentence(out, "ignored files, which cannot be taken back, were written in", &work->ignored,
                 NAMES_SHOWN_MAX);
    add_sentence(out, "checked out, and neither compared nor taken back", &work->repositories,
                 NAMES_SHOWN_MAX);
    add_sentence(out, "changed, and past the limits for a copy", &uncopied, NAMES_SHOWN_MAX);
    for (size_t i = 0; i < work->areas.count; i++)
        if (!work->areas.at[i].searched)
            texts_printf(out,
                         "the mount %s is no checkout, so it is neither compared nor taken back",
                         work->areas.at[i].root);
}

static void print_totals(const struct work *work)
{
    int64_t files = 0;

    for (size_t i = 0; i < work->files.count; i++)
        files += !work->files.at[i].quiet && !work->files.at[i].git;
    if (files || work->history.count)
        print_message("chit: %s changed, %s (see: chit diff%s)",
                      summary_count(files, "file", "files").text,
                      summary_count(work->commits, "commit", "commits").text,
                      work->layer ? "" : "; undo: chit discard");
    if (work->layer)
        print_message("chit: all writes are in %s/changes; `chit keep` applies them, `chit "
                      "discard` drops them",
                      work->layer);
}

bool summary_learn_pushes(struct work *work, const struct settings *settings, const json_t *task,
                          struct err *err)
{
    json_auto_t *pushes = NULL;
    AUTO(buf) line = {0};

    if (!pushes_of_task(settings, task, &pushes, err))
        return false;
    pushes_describe(pushes, &line);
    shelf_add_pushes(work, buf_text(&line));
    return true;
}

void summary_print(const struct work *work)
{
    AUTO(texts) lines = {0};

    print_totals(work);
    if (work->pushes && *work->pushes)
        texts_printf(&lines, "pushed %s", work->pushes);
    summary_obeyed(work, &lines);
    add_sentence(&lines, "checked out", &work->repositories, NAMES_SHOWN_MAX);
    for (size_t i = 0; i < work->notes.count && i < NOTES_SHOWN_MAX; i++)
        texts_add(&lines, work->notes.at[i], NULL);
    if (work->notes.count > NOTES_SHOWN_MAX)
        texts_add(&lines, "`chit diff --stat` has more such notes", NULL);
    for (size_t i = 0; i < lines.count; i++)
        print_message("chit: %s", lines.at[i]);
}
