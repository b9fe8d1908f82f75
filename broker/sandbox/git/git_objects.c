#include "broker/sandbox/git/git_objects.h"

#include "base/file.h"
#include "broker/sandbox/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

/* Fewer objects than this are stored loose, as `git fetch` does. */
enum { UNPACK_LIMIT = 100, PACK_HEADER = 12, HASHED_AT_ONCE = 64 << 10 };

/* Old histories have these faults, which do no harm. */
#define STRICT                                                                                     \
    "--strict=badDate=ignore,badEmail=ignore,badName=ignore,badTimezone=ignore,"                   \
    "badFilemode=ignore,badTagName=ignore,missingEmail=ignore,missingNameBeforeEmail=ignore,"      \
    "missingSpaceBeforeDate=ignore,missingSpaceBeforeEmail=ignore,missingTaggerEntry=ignore,"      \
    "zeroPaddedDate=ignore,zeroPaddedFilemode=ignore"

struct import {
    const struct mirrors *mirrors;
    const struct mirror *mirror;
    struct git host;
    const struct listing *state; /* the host's */
    bool deepens;                /* commits below those that the host has may be needed */
};

/* Puts each word of the text that is an id. */
static void collect_ids(const char *text, struct listing *ids)
{
    for (size_t len; text && *text; text += len ?: 1) {
        len = strspn(text, "0123456789abcdef");
        if (!git_is_id(reader_of(text, len)))
            continue;
        AUTO_FREE char *id = xstrndup(text, len);
        listing_put(ids, id, "");
    }
}

static void collect_wanted(const struct differences *changes, struct listing *ids)
{
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct difference *change = &changes->list.at[i];
        const char kind = *change->name;

        if (change->after && kind == STATE_STASH)
            collect_ids(change->name + 1, ids);
        else if (kind != STATE_SETTING && kind != STATE_SHALLOW &&
                 !(kind == STATE_INDEX && change->after &&
                   text_starts(change->after + 1, GITLINK_MODE)))
            collect_ids(change->after, ids);
    }
    listing_sort(ids);
}

/* Adds a line for each id that `except` lacks. */
static void add_lines(struct buf *out, const char *prefix, const struct listing *ids,
                      const struct listing *except)
{
    for (size_t i = 0; i < ids->items.count; i++)
        if (!except || !listing_get(except, ids->items.at[i].name))
            buf_printf(out, "%s%s\n", prefix, ids->items.at[i].name);
}

/* Puts those that the host has, with their types. */
static bool look_up(const struct import *import, const struct listing *ids, struct listing *types,
                    struct err *err)
{
    AUTO(buf) input = {0}, output = {0};
    struct reader id, type;

    add_lines(&input, "", ids, NULL);
    if (!git_run(&import->host, (struct git_io){buf_reader(&input), &output}, err, "cat-file",
                 "--buffer", "--batch-check=%(objectname) %(objecttype)", NULL))
        return false;
    struct reader lines = buf_reader(&output);
    while (reader_until(&lines, " ", &id) && reader_field(&lines, '\n', &type))
        if (!reader_is(type, "missing"))
            listing_put(types, arena_copy(&types->arena, id), arena_copy(&types->arena, type));
    listing_sort(types);
    return true;
}

static bool take_pack(const struct import *import, int pack, struct err *err)
{
    const struct git_io io = {.from = pack, .slow = true};
    uint8_t header[PACK_HEADER] = {0};
    struct reader count_at = reader_of(header + PACK_HEADER - 4, 4);
    uint32_t count = 0;

    if (pread(pack, header, sizeof header, 0) < 0 || !reader_u32(&count_at, &count) ||
        lseek(pack, 0, SEEK_SET) < 0)
        return err_errno(err, "cannot read a pack");
    if (count == 0)
        return true;
    if (import->mirror->partial)
        return git_run(&import->host, io, err, "index-pack", "--stdin", "--fsck-objects",
                       "--promisor", NULL);
    return count < UNPACK_LIMIT
               ? git_run(&import->host, io, err, "unpack-objects", "-q", STRICT, NULL)
               : git_run(&import->host, io, err, "index-pack", "--stdin", STRICT, NULL);
}

/* What the private side only borrows is left out, since the host has it, unless it is new. */
static bool transfer(const struct import *import, const struct listing *wanted,
                     const struct listing *present, struct err *err)
{
    AUTO(texts) mounts = {0};
    const struct git private = mirror_confined(import->mirrors, import->mirror, false, &mounts);
    AUTO(buf) revisions = {0}, objects = {0};
    AUTO(listing) tips = {0};
    const bool is_new = import->mirror->adopted && mirror_is_shared(import->mirror);

    add_lines(&revisions, "", wanted, import->deepens ? NULL : present);
    for (size_t i = 0; !import->deepens && i < import->state->items.count; i++)
        if (strchr((char[]){STATE_REF, STATE_HEAD, 0}, *import->state->items.at[i].name))
            collect_ids(import->state->items.at[i].value, &tips);
    listing_sort(&tips);
    add_lines(&revisions, "^", &tips, NULL);
    AUTO_FREE char *name = text_format("%s/pack-XXXXXX", import->mirrors->store);
    AUTO_CLOSE int pack = mkostemp(name, O_CLOEXEC);
    if (pack < 0 || unlink(name) < 0)
        return err_errno(err, "cannot make a file in %s", import->mirrors->store);
    return git_run(&private, (struct git_io){buf_reader(&revisions), &objects, .slow = true}, err,
                   "rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin",
                   import->deepens ? "--all" : NULL, NULL) &&
           git_run(&private, (struct git_io){buf_reader(&objects), .to = pack, .slow = true}, err,
                   "pack-objects", "-q", "--delta-base-offset", "--stdout",
                   is_new ? NULL : "--local", NULL) &&
           take_pack(import, pack, err);
}

/* A new boundary at a commit that the host has would cut off its history, for `git gc` to delete.
 */
static bool choose_boundary(const struct import *import, const char *asked, struct buf *out,
                            struct err *err)
{
    const char *now = listing_get(import->state, (char[]){STATE_SHALLOW, 0}) ?: "";
    AUTO(listing) ids = {0}, present = {0};

    collect_ids(asked, &ids);
    listing_sort(&ids);
    if (!import->mirror->partial && !look_up(import, &ids, &present, err))
        return false;
    for (size_t i = 0; i < ids.items.count; i++) {
        const char *id = ids.items.at[i].name;

        if (strstr(now, id) || (!import->mirror->partial && !listing_get(&present, id)))
            buf_printf(out, "%s\n", id);
    }
    return true;
}

static bool move_boundary(struct import *import, const char *asked, const struct listing *wanted,
                          struct err *err)
{
    AUTO_FREE char *draft = text_format("%s/shallow", import->mirrors->store);
    AUTO(buf) boundary = {0};
    struct import trial = *import;

    trial.deepens = true;
    trial.host.shallow = draft;
    if (!choose_boundary(import, asked, &boundary, err) ||
        !tree_write(import->mirrors->store, "shallow", buf_reader(&boundary), err) ||
        !transfer(&trial, wanted, NULL, err) ||
        !git_run(&trial.host, (struct git_io){.slow = true}, err, "rev-list", "--quiet", "--all",
                 "--objects", "--missing=allow-promisor", NULL))
        return false;
    return boundary.len
               ? tree_write(import->mirror->common_at, "shallow", buf_reader(&boundary), err)
               : tree_remove(import->mirror->common_at, "shallow", err);
}

static bool has_digest(const char *root, const char *path, const char *expected)
{
    AUTO_CLOSE int file = tree_open(root, path);
    uint8_t chunk[HASHED_AT_ONCE], digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256_state state;
    AUTO(buf) hex = {0};

    (void)crypto_hash_sha256_init(&state);
    for (ssize_t got; (got = read(file, chunk, sizeof chunk)) > 0;)
        (void)crypto_hash_sha256_update(&state, chunk, (size_t)got);
    (void)crypto_hash_sha256_final(&state, digest);
    buf_add_hex(&hex, digest, sizeof digest);
    return text_equal(hex.data, expected);
}

struct lfs_import {
    const struct mirror *mirror;
    struct err *err;
    bool failed;
};

/* Such a file costs the agent nothing, and its copy would fill the disk. */
static bool is_mostly_holes(int file)
{
    struct stat info;

    return fstat(file, &info) < 0 || info.st_size / 100 > info.st_blocks * S_BLKSIZE + (16 << 20);
}

/* The copy is what is checked, since the agent can still change the original. */
static bool import_lfs_file(void *context, const struct tree_entry *entry)
{
    struct lfs_import *job = context;
    const char *host = job->mirror->common_at, *id = entry->name;

    if (entry->type != DT_REG || !git_is_id(reader_of_text(id)))
        return !job->failed;
    AUTO_FREE char *path = text_format("lfs/objects/%.2s/%.2s/%s", id, id + 2, id);
    AUTO_FREE char *draft = text_format("lfs/tmp/%s", id);
    AUTO_CLOSE int file = tree_has(host, path) ? -1 : tree_open(job->mirror->root, entry->path);
    if (file >= 0 && !is_mostly_holes(file) &&
        (!tree_receive(file, host, draft, job->err) ||
         !(has_digest(host, draft, id) ? tree_move(host, draft, host, path, job->err)
                                       : tree_remove(host, draft, job->err))))
        job->failed = true;
    return false;
}

static bool import_lfs(const struct mirror *mirror, struct err *err)
{
    AUTO_FREE char *store = mirror_inner_path(mirror, mirror->common, "lfs/objects");
    struct lfs_import job = {mirror, err};

    (void)tree_walk(mirror->root, store, import_lfs_file, &job);
    return !job.failed;
}

bool objects_import(const struct mirrors *mirrors, struct mirror *mirror,
                    const struct differences *changes, const struct listing *host,
                    struct listing *types, struct err *err)
{
    struct import import = {mirrors, mirror, mirror_host(mirrors, mirror), host};
    const bool has_private = !mirror_is_direct(mirror) && access(mirror->root, F_OK) == 0;
    AUTO(listing) wanted = {0};

    collect_wanted(changes, &wanted);
    for (size_t i = 0; has_private && i < changes->list.count; i++)
        if (*changes->list.at[i].name == STATE_SHALLOW &&
            !move_boundary(&import, changes->list.at[i].after, &wanted, err))
            return false;
    if (!wanted.items.count)
        return true;
    if (has_private && !import_lfs(mirror, err))
        return false;
    /* Asked for an object that it lacks, a partial clone would try to fetch it. */
    if (mirror->partial)
        return !has_private || transfer(&import, &wanted, NULL, err);
    return look_up(&import, &wanted, types, err) &&
           (!has_private || types->items.count == wanted.items.count ||
            (transfer(&import, &wanted, types, err) && look_up(&import, &wanted, types, err)));
}

void objects_install_lfs_hooks(const struct git_tools *tools, const char *checkout,
                               const char *common)
{
    AUTO_FREE char *hooks = text_format("core.hooksPath=%s/hooks", common);

    (void)git_run(&(struct git){tools, .cwd = checkout}, (struct git_io){0}, IGNORE_ERR, "-c",
                  hooks, "lfs", "update", NULL);
}
