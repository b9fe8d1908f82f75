#include "store/backup.h"

#include "base/clock.h"
#include "base/file.h"
#include "store/chain.h"
#include "store/db.h"
#include "store/draft.h"
#include "store/vault.h"

#include <sys/stat.h>
#include <unistd.h>

/* VACUUM INTO reads in one transaction, and copies rows, so no free page with old bytes. */
static bool snapshot(const char *from, const char *target, struct draft *draft, struct err *err)
{
    AUTO(store) *source = NULL;
    int64_t shrinks = 0;

    if (!store_open_reader(from, &source, err) || !draft_start(target, draft, err))
        return false;
    /* For a store that lacks it, this setting changes only the copy. */
    if (!db_number(source, "PRAGMA auto_vacuum", NULL, &shrinks, err) ||
        (!shrinks && !db_script(source, SHRINKABLE, err)))
        return false;
    /* The connection takes URIs, and an absolute path cannot be mistaken for one. */
    AUTO_FREE char *absolute = realpath(draft->path, NULL);
    if (!absolute)
        return err_errno(err, "cannot resolve %s", draft->path);
    return db_run(source, "VACUUM INTO ?", VALUES(db_text(absolute)), err) ||
           err_prefix(err, "%s", target);
}

static bool is_part_of_store(const char *path, const char *file)
{
    static const char *const endings[] = {"",      "-wal",         "-shm",
                                          ".lock", RESERVE_ENDING, NEWEST_ENDING};

    for (size_t i = 0; i < COUNT(endings); i++) {
        AUTO_FREE char *name = text_format("%s%s", path, endings[i]);
        if (file_is_same(name, file))
            return true;
    }
    return false;
}

bool store_backup_check(const char *path, const char *file, bool replace, struct err *err)
{
    struct stat info;

    if (access(path, R_OK) < 0)
        return err_errno(err, "cannot read the store %s", path) ||
               err_hint(err, "run this as the broker's user or as root, or check CHIT_HOME");
    if (stat(file, &info) < 0)
        return true;
    if (!S_ISREG(info.st_mode))
        return err_set(err, ERR_CONFLICT, "name a new file", "%s is not a regular file", file);
    if (is_part_of_store(path, file))
        return err_set(err, ERR_CONFLICT, "name a new file", "%s is part of the store", file);
    return replace || err_set(err, ERR_CONFLICT, "name a new file, or give --force to replace it",
                              "%s already exists", file);
}

bool store_backup(const char *path, const char *file, bool replace, json_t **out, struct err *err)
{
    AUTO(draft) draft = {0};
    AUTO(store) *copy = NULL;

    if (!store_backup_check(path, file, replace, err) || !snapshot(path, file, &draft, err) ||
        !store_open_reader(draft.path, &copy, err))
        return false;
    json_auto_t *summary = json_pack("{s:s, s:I}", "broker", store_broker_id(copy), "records",
                                     (json_int_t)audit_last_seq(copy));
    store_drop(&copy);
    if (!draft_publish(&draft, file, replace, err))
        return false;
    *out = MOVE(summary);
    return true;
}

/* A new id, because the history forks here: the old broker may have gone on after the backup. */
static bool begin_new_broker(struct store *store, json_t **out, struct err *err)
{
    AUTO_FREE char *previous = xstrdup(store->state.broker);

    if (!store_begin(store, err) || !audit_checkpoint(store, NULL, err) ||
        !rows_forget_tasks(store, err))
        return false;
    identity_new_broker(store);
    if (!identity_save(store, err) ||
        !identity_record(store, "broker.restore", previous, NULL, err) ||
        !store_commit(store, err) || !store_truncate_wal(store, err))
        return false;
    *out = json_pack("{s:s, s:s, s:I, s:n}", "broker", store->state.broker, "previous_broker",
                     previous, "records", (json_int_t)store->state.seq, "replaced");
    return true;
}

/* Renames the old store. A WAL that is left without one goes too, because SQLite would play it into
 * the restored store. */
static bool set_aside(const char *path, json_t *summary, struct err *err)
{
    AUTO_FREE char *aside = text_format("%s.replaced-%s", path, time_format(clock_wall()).text);

    if (access(path, F_OK) == 0)
        json_object_set_new(summary, "replaced", json_text(aside));
    return database_rename(path, aside, err);
}

static bool claim(const char *path, bool replace, int *lock, struct err *err)
{
    if (!store_lock(path, lock, err))
        return err->code == ERR_CONFLICT && err_hint(err, "end it with `chit stop` first");
    return replace || access(path, F_OK) != 0 ||
           err_set(err, ERR_CONFLICT, "give --force to set it aside under another name",
                   "a store already exists at %s", path);
}

bool store_restore_check(const char *path, bool replace, struct err *err)
{
    AUTO_CLOSE int lock = -1;

    return access(path, F_OK) != 0 || claim(path, replace, &lock, err);
}

bool store_restore(const char *file, const char *path, const struct unseal *unseal, bool replace,
                   json_t **out, struct err *err)
{
    AUTO_CLOSE int lock = -1;
    AUTO(draft) draft = {0};
    AUTO(store) *store = NULL;
    json_auto_t *summary = NULL;

    if (!claim(path, replace, &lock, err) || !snapshot(file, path, &draft, err) ||
        !store_open_copy(draft.path, file, unseal, &store, err) || !vault_check(store, err) ||
        !begin_new_broker(store, &summary, err))
        return false;
    store_drop(&store);
    give_to_directory_owner(draft.path);
    if (!set_aside(path, summary, err) || !draft_publish(&draft, path, false, err))
        return false;
    *out = MOVE(summary);
    return true;
}
