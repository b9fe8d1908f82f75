#include "broker/sandbox/git/git_state.h"

#include "base/text.h"
#include "broker/sandbox/git/git_settings.h"
#include "broker/sandbox/tree.h"

enum { STATE_FILE_MAX = 4 << 20 };

#define EMPTY_BLOB_SHA1 " e69de29bb2d1d6434b8b29ae775ad8c2e48c5391 "
#define EMPTY_BLOB_SHA256 " 473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813 "

/* They hold ids, messages and switches. Left out are those that name a program or a path, such as a
 * rebase's `strategy` and MERGE_RR. */
static const struct {
    const char *dir, *names;
} FILES[] = {
    {"",
     "ORIG_HEAD FETCH_HEAD MERGE_HEAD MERGE_MSG MERGE_MODE MERGE_AUTOSTASH SQUASH_MSG AUTO_MERGE "
     "CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD"},
    {"sequencer/", "todo head abort-safety"},
    {"rebase-apply/", "next"},
    {"rebase-merge/",
     "git-rebase-todo head-name onto orig-head done msgnum end interactive message message-squash "
     "message-fixup current-fixups author-script stopped-sha amend autostash quiet verbose signoff "
     "drop_redundant_commits keep_redundant_commits no-reschedule-failed-exec rewritten-list "
     "rewritten-pending squash-onto cdate_is_adate ignore_date"},
};

static const char *const PSEUDO_REFS[] = {"ORIG_HEAD",   "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                          "REBASE_HEAD", "MERGE_AUTOSTASH",  "AUTO_MERGE",
                                          NULL};

static void put(struct listing *out, enum state_kind kind, const char *name, const char *value)
{
    AUTO_FREE char *key = text_format("%c%s", kind, name);

    listing_put(out, key, value);
}

/* Takes the next line as a string, by ending it in place. */
static char *next_line(struct reader *lines)
{
    struct reader line;

    if (!reader_field(lines, '\n', &line))
        return NULL;
    char *text = (char *)line.at;
    text[line.left] = '\0';
    return text;
}

static void read_file(const char *root, const char *dir, enum state_kind kind, const char *name,
                      struct listing *out)
{
    AUTO_FREE char *path = text_format("%s%s", dir, name);
    AUTO(buf) text = {0};

    if (tree_read(root, path, STATE_FILE_MAX, &text))
        put(out, kind, kind == STATE_FILE ? name : "", buf_text(&text));
}

static void read_files(struct state_files files, struct listing *out)
{
    for (size_t i = 0; i < COUNT(FILES); i++) {
        struct reader names = reader_of_text(FILES[i].names);

        for (struct reader name; reader_field(&names, ' ', &name);) {
            AUTO_FREE char *path =
                text_format("%s%.*s", FILES[i].dir, (int)name.left, (const char *)name.at);
            read_file(files.root, files.dir, STATE_FILE, path, out);
        }
    }
}

bool state_file_is_ref(const char *root, const char *dir, const char *name)
{
    AUTO_FREE char *tables = text_format("%sreftable", dir);

    return text_index(name, PSEUDO_REFS) >= 0 && tree_has(root, tables);
}

static bool read_pseudo_refs(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) names = {0}, output = {0};

    for (const char *const *name = PSEUDO_REFS; *name; name++)
        buf_printf(&names, "%s %s\n", *name, *name);
    if (!git_run(git, (struct git_io){buf_reader(&names), &output}, err, "cat-file",
                 "--batch-check=%(objectname) %(rest)", NULL))
        return false;
    struct reader lines = buf_reader(&output);
    for (char *line, *space; (line = next_line(&lines)) && (space = strchr(line, ' '));) {
        AUTO_FREE char *text = text_format("%.*s\n", (int)(space - line), line);

        if (text_index(space + 1, PSEUDO_REFS) >= 0)
            put(out, STATE_FILE, space + 1, text);
    }
    return true;
}

static bool read_head(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) head = {0};
    const struct git_io io = {.output = &head, .allowed = 1};

    if (!git_run(git, io, err, "symbolic-ref", "-q", "HEAD", NULL))
        return false;
    if (head.len)
        head.data[head.len - 1] = ' ';
    if (!git_run(git, io, err, "rev-parse", "-q", "--verify", "HEAD", NULL))
        return false;
    buf_truncate(&head, strcspn(buf_text(&head), "\n"));
    put(out, STATE_HEAD, "", buf_text(&head));
    return true;
}

static bool list_added(const struct git *git, const char *view, struct listing *out,
                       struct err *err)
{
    AUTO(buf) output = {0};

    if (!git_run(git, (struct git_io){.output = &output}, err, "diff", "--cached", view,
                 "--name-only", "--no-renames", "--diff-filter=A", "-z", NULL))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *path; (path = git_next(&rest));)
        listing_put(out, path, strstr(view, "invisible") ? NULL : "");
    listing_sort(out);
    return true;
}

/* What `git add -N` has named looks like an empty file, except to a comparison. */
static bool find_intended(const struct git *git, const struct buf *index, struct listing *out,
                          struct err *err)
{
    if (!memmem(buf_text(index), index->len, EMPTY_BLOB_SHA1, strlen(EMPTY_BLOB_SHA1)) &&
        !memmem(buf_text(index), index->len, EMPTY_BLOB_SHA256, strlen(EMPTY_BLOB_SHA256)))
        return true;
    return list_added(git, "--ita-visible-in-index", out, err) &&
           (!out->items.count || list_added(git, "--ita-invisible-in-index", out, err));
}

static bool read_index(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0}, name = {0}, value = {0};
    AUTO(listing) intended = {0};

    if (!git_run(git, (struct git_io){.output = &output}, err, "ls-files", "--stage", "-t", "-z",
                 NULL) ||
        !find_intended(git, &output, &intended, err))
        return false;
    struct reader rest = buf_reader(&output);
    for (const char *line, *tab; (line = git_next(&rest));) {
        if (!(tab = strchr(line, '\t')) || tab - line < 2)
            continue;
        /* A further stage of the same path is added to its value, which is then put again. */
        if (!name.len || !text_equal(name.data + 1, tab + 1)) {
            buf_truncate(&name, 0);
            buf_add_char(&name, STATE_INDEX);
            buf_add_text(&name, tab + 1);
            buf_truncate(&value, 0);
            const enum index_flag flag = *line == 'S'                      ? INDEX_SKIPPED
                                         : listing_get(&intended, tab + 1) ? INDEX_INTENDED
                                                                           : INDEX_PLAIN;
            buf_add_char(&value, (char)flag);
        }
        buf_add(&value, line + 2, (size_t)(tab - line - 2));
        buf_add_char(&value, ';');
        listing_put(out, name.data, value.data);
    }
    return true;
}

bool state_read_own(const struct git *git, struct state_files files, struct listing *out,
                    struct err *err)
{
    read_files(files, out);
    return (!state_file_is_ref(files.root, files.dir, *PSEUDO_REFS) ||
            read_pseudo_refs(git, out, err)) &&
           read_head(git, out, err) && read_index(git, out, err);
}

static bool read_stash(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0};
    size_t place = 0;

    if (!git_run(git, (struct git_io){.output = &output}, err, "log", "--walk-reflogs",
                 "--format=%H %gs", "refs/stash", "--", NULL))
        return false;
    for (size_t i = 0; i < output.len; i++)
        place += output.data[i] == '\n';
    struct reader lines = buf_reader(&output);
    for (char *line, *space; (line = next_line(&lines)) && (space = strchr(line, ' '));) {
        AUTO_FREE char *value = text_format("%08zu%s", --place, space);

        *space = '\0';
        put(out, STATE_STASH, line, value);
    }
    return true;
}

static bool read_refs(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0};
    bool has_stash = false;

    if (!git_run(git, (struct git_io){.output = &output}, err, "for-each-ref",
                 "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)",
                 NULL))
        return false;
    struct reader lines = buf_reader(&output);
    for (char *line, *space; (line = next_line(&lines)) && (space = strchr(line, ' '));) {
        *space = '\0';
        if (text_equal(line, "refs/stash"))
            has_stash = true;
        else
            put(out, STATE_REF, line, space + 1);
    }
    return !has_stash || read_stash(git, out, err);
}

static bool read_settings(const struct git *git, struct state_files files, struct listing *out,
                          struct err *err)
{
    AUTO_FREE char *path = text_format("%sconfig", files.dir);
    AUTO(git_settings) settings = {0};
    AUTO(buf) text = {0};
    json_auto_t *values = json_object();

    if (!tree_read(files.root, path, STATE_FILE_MAX, &text))
        return err_set(err, ERR_DAMAGED, "", "its config is missing, too large or no plain file");
    if (!git_settings_parse(git->tools, buf_reader(&text), &settings, err))
        return false;
    for (size_t i = 0; i < settings.list.count; i++) {
        const struct git_setting *setting = &settings.list.at[i];
        const char *earlier = json_string_value(json_object_get(values, setting->key));
        AUTO_FREE char *value = text_format("%.4096s%s%s", earlier ?: "", earlier ? "\n" : "",
                                            setting->value ?: "true");

        json_object_set_new_nocheck(values, setting->key, json_string_nocheck(value));
        put(out, STATE_SETTING, setting->key, value);
    }
    return true;
}

bool state_read_shared(const struct git *git, struct state_files files, struct listing *out,
                       struct err *err)
{
    read_file(files.root, files.dir, STATE_SHALLOW, "shallow", out);
    return read_settings(git, files, out, err) && read_refs(git, out, err);
}

bool state_read_busy(const struct git *git, struct listing *out, struct err *err)
{
    AUTO(buf) output = {0};

    if (!git_run(git, (struct git_io){.output = &output}, err, "for-each-ref",
                 "--format=%(if)%(worktreepath)%(then)%(refname)%(end)", "refs/heads", NULL))
        return false;
    struct reader lines = buf_reader(&output);
    for (const char *line; (line = next_line(&lines));)
        listing_put(out, line, "");
    listing_sort(out);
    return true;
}

char *state_head_branch(const char *head)
{
    const char *space = head ? strchr(head, ' ') : NULL;

    return space ? xstrndup(head, (size_t)(space - head)) : NULL;
}

const char *state_head_id(const char *head)
{
    const char *space = head ? strchr(head, ' ') : NULL;

    return space ? space + 1 : head ?: "";
}

bool state_next_stage(struct reader *stages, struct reader *mode, struct reader *id,
                      struct reader *stage)
{
    return reader_until(stages, " ", mode) && reader_until(stages, " ", id) &&
           reader_until(stages, ";", stage);
}
