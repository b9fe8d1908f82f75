#include "broker/sandbox/work/work.h"

#include "base/file.h"
#include "base/json.h"
#include "broker/sandbox/path.h"
#include "broker/sandbox/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#define WORK_FILE "work.json"

enum { WORK_FORMAT = 1, WORK_FILE_MAX = 1 << 30 };

/* The members of a struct that are saved, under their own names. */
struct saved_member {
    const char *name;
    size_t offset;
    enum member_type { AS_TEXT, AS_NUMBER, AS_SWITCH, AS_TEXTS } type;
};

/* clang-format off */
#define MEMBER(owner, name)                                                                        \
    {#name, offsetof(struct owner, name),                                                          \
     _Generic(((struct owner *)0)->name, const char *: AS_TEXT, int64_t: AS_NUMBER,                \
              bool: AS_SWITCH, struct texts: AS_TEXTS)}

static const struct saved_member WORK_MEMBERS[] = {
    MEMBER(work, workdir), MEMBER(work, layer), MEMBER(work, earlier), MEMBER(work, stage),
    MEMBER(work, prepared), MEMBER(work, started), MEMBER(work, ended), MEMBER(work, first_started),
    MEMBER(work, output), MEMBER(work, error_output),
    MEMBER(work, writable_git), MEMBER(work, stranded), MEMBER(work, commits),
    MEMBER(work, history), MEMBER(work, ignored), MEMBER(work, repositories), 
    MEMBER(work, notes), MEMBER(work, held.linked), MEMBER(work, held.made),
    MEMBER(work, mirrors.store),
    MEMBER(work, mirrors.task), MEMBER(work, mirrors.lent),
    MEMBER(work, mirrors.tools.program),
    MEMBER(work, mirrors.tools.path), MEMBER(work, mirrors.tools.bwrap),
    MEMBER(work, mirrors.tools.inner), MEMBER(work, mirrors.tools.system), {0},
};
static const struct saved_member MIRROR_MEMBERS[] = {
    MEMBER(mirror, top), MEMBER(mirror, root), MEMBER(mirror, dir), MEMBER(mirror, common),
    MEMBER(mirror, checkout), MEMBER(mirror, own), MEMBER(mirror, partial), MEMBER(mirror, adopted),
    MEMBER(mirror, has_baseline), MEMBER(mirror, seeded), {0},
};
static const struct saved_member HELD_MEMBERS[] = {
    MEMBER(held_path, kind), MEMBER(held_path, path), MEMBER(held_path, link),
    MEMBER(held_path, inode), {0},
};
static const struct saved_member AREA_MEMBERS[] = {
    MEMBER(area, root), MEMBER(area, upper), MEMBER(area, searched), {0},
};
static const struct saved_member FILE_MEMBERS[] = {
    MEMBER(file_change, area), MEMBER(file_change, path), MEMBER(file_change, had),
    MEMBER(file_change, has), MEMBER(file_change, saved_before), MEMBER(file_change, saved_after),
    MEMBER(file_change, new_dirs), MEMBER(file_change, git), MEMBER(file_change, obeyed),
    MEMBER(file_change, vouched),
    MEMBER(file_change, quiet), MEMBER(file_change, in_place), MEMBER(file_change, kept), {0},
};
/* clang-format on */

struct work *work_new(const char *dir)
{
    struct work *work = NEW(work);

    work->dir = arena_text(&work->arena, dir);
    work->lock = -1;
    work->mirrors.notes = &work->notes;
    work->mirrors.arena = &work->arena;
    return work;
}

void work_drop(struct work **slot)
{
    struct work *work = MOVE(*slot);

    if (!work)
        return;
    for (const struct saved_member *member = WORK_MEMBERS; member->name; member++)
        if (member->type == AS_TEXTS)
            texts_drop((void *)((char *)work + member->offset));
    free(work->mirrors.all.at);
    free(work->held.list.at);
    free(work->areas.at);
    free(work->files.at);
    fd_drop(&work->lock);
    arena_drop(&work->arena);
    free(work);
}

bool work_lock(struct work *work, bool waits)
{
    if (work->lock < 0)
        work->lock = open(work->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return TEMP_FAILURE_RETRY(flock(work->lock, LOCK_EX | (waits ? 0 : LOCK_NB))) == 0;
}

static json_t *pack_texts(const struct texts *texts)
{
    json_t *array = json_array();

    for (size_t i = 0; i < texts->count; i++)
        json_array_append_new(array, json_text(texts->at[i]));
    return array;
}

/* What is zero is left out. */
static json_t *pack(const void *from, const struct saved_member *members)
{
    json_t *object = json_object();

    for (; members->name; members++) {
        const void *at = (const char *)from + members->offset;

        if (members->type == AS_TEXT && *(const char *const *)at)
            json_object_set_new(object, members->name, json_text(*(const char *const *)at));
        else if (members->type == AS_NUMBER && *(const int64_t *)at)
            json_object_set_new(object, members->name, json_integer(*(const int64_t *)at));
        else if (members->type == AS_SWITCH && *(const bool *)at)
            json_object_set_new(object, members->name, json_true());
        else if (members->type == AS_TEXTS)
            json_object_set_new(object, members->name, pack_texts(at));
    }
    return object;
}

static const char *unpack_text(const json_t *string, struct arena *arena)
{
    AUTO(buf) bytes = {0};

    if (!json_is_string(string))
        return NULL;
    buf_add_json_bytes(&bytes, string);
    return arena_copy(arena, buf_reader(&bytes));
}

static void unpack(const json_t *object, const struct saved_member *members, struct arena *arena,
                   void *to)
{
    for (; members->name; members++) {
        const json_t *value = json_object_get(object, members->name);
        void *at = (char *)to + members->offset;

        if (members->type == AS_TEXT)
            *(const char **)at = unpack_text(value, arena);
        else if (members->type == AS_NUMBER)
            *(int64_t *)at = json_integer_value(value);
        else if (members->type == AS_SWITCH)
            *(bool *)at = json_is_true(value);
        else
            JSON_EACH (i, text, value)
                texts_add(at, unpack_text(text, arena), NULL);
    }
}

bool work_save(const struct work *work, struct err *err)
{
    json_t *mirrors = json_array(), *held = json_array(), *areas = json_array();
    json_t *files = json_array();
    json_auto_t *all =
        json_join(pack(work, WORK_MEMBERS),
                  json_pack("{s:i, s:o, s:o, s:o, s:o}", "format", WORK_FORMAT, "mirrors", mirrors,
                            "held", held, "areas", areas, "files", files));
    AUTO(buf) text = {0};

    for (size_t i = 0; i < work->mirrors.all.count; i++)
        json_array_append_new(mirrors, pack(work->mirrors.all.at[i], MIRROR_MEMBERS));
    for (size_t i = 0; i < work->held.list.count; i++)
        json_array_append_new(held, pack(&work->held.list.at[i], HELD_MEMBERS));
    for (size_t i = 0; i < work->areas.count; i++)
        json_array_append_new(areas, pack(&work->areas.at[i], AREA_MEMBERS));
    for (size_t i = 0; i < work->files.count; i++)
        json_array_append_new(files, pack(&work->files.at[i], FILE_MEMBERS));
    buf_add_json(&text, all);
    return tree_write(work->dir, WORK_FILE, buf_reader(&text), err);
}

static void unpack_lists(const json_t *all, struct work *work)
{
    JSON_EACH (i, object, json_object_get(all, "mirrors"))
        unpack(object, MIRROR_MEMBERS, &work->arena,
               mirrors_add(&work->mirrors, (struct mirror){0}));
    JSON_EACH (i, object, json_object_get(all, "held")) {
        ARRAY_ADD(&work->held.list, (struct held_path){0});
        unpack(object, HELD_MEMBERS, &work->arena, &work->held.list.at[i]);
    }
    JSON_EACH (i, object, json_object_get(all, "areas")) {
        ARRAY_ADD(&work->areas, (struct area){0});
        unpack(object, AREA_MEMBERS, &work->arena, &work->areas.at[i]);
    }
    JSON_EACH (i, object, json_object_get(all, "files")) {
        ARRAY_ADD(&work->files, (struct file_change){0});
        unpack(object, FILE_MEMBERS, &work->arena, &work->files.at[i]);
    }
}

bool work_load(struct work *work, struct err *err)
{
    json_auto_t *all = NULL;
    AUTO(buf) text = {0};

    if (!tree_read(work->dir, WORK_FILE, WORK_FILE_MAX, &text))
        return err_errno(err, "cannot read %s/" WORK_FILE, work->dir);
    if (!json_parse(buf_reader(&text), &all, err) || json_get_integer(all, "format") != WORK_FORMAT)
        return err_set(err, ERR_DAMAGED, "the files before and after the run are beside it",
                       "%s/" WORK_FILE " is damaged, or from a later release", work->dir);
    unpack(all, WORK_MEMBERS, &work->arena, work);
    unpack_lists(all, work);
    buf_truncate(&text, 0);
    if (tree_read(work->dir, PUSHES_FILE, WORK_FILE_MAX, &text))
        work->pushes = arena_copy(&work->arena, buf_reader(&text));
    return true;
}

char *work_side(const struct work *work, int64_t area, const char *side)
{
    char *dir = text_format("%s/files/%" PRId64 "/%s", work->dir, area, side);

    if (access(dir, F_OK) < 0)
        (void)!dir_make(dir, 0700, IGNORE_ERR);
    return dir;
}

char *work_path(const struct work *work, const struct file_change *change)
{
    return path_join(work->areas.at[change->area].root, NULL, change->path);
}

const char *work_shown(const struct work *work, const char *path)
{
    const char *rest = path_within(path, work->workdir);

    return rest && *rest ? rest + 1 : path;
}

bool work_is_empty(const struct work *work)
{
    return !work->files.count && !work->history.count && !work->notes.count && !work->stranded &&
           !work->ignored.count && !work->repositories.count && !(work->pushes && *work->pushes) &&
           !work->layer;
}

bool work_is_waiting(const struct work *work)
{
    bool waits = work->stranded || (work->layer && work->history.count);

    for (size_t i = 0; i < work->files.count; i++)
        waits |= !work->files.at[i].in_place && !work->files.at[i].git;
    return waits && work->stage == WORK_GATHERED;
}
