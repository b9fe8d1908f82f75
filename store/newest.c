/* A store that was put back, or has lost its WAL, is whole and authentic, so only something outside
 * it can tell that it has gone back in time.
 *
 * After each commit the writer notes the newest record in a small file beside the store. That file
 * is never synced and its writes may fail, so it can be behind the store, but never ahead. */
#include "store/newest.h"

#include "base/text.h"
#include "store/db.h"
#include "store/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Each note has the same length, so that it replaces the last and needs no new room. */
enum { NOTE_SIZE = 128, HASH_HEX_SIZE = 2 * crypto_hash_sha256_BYTES + 1 };

static void write_note(struct store *store, int64_t seq, const char *hash)
{
    char note[NOTE_SIZE];

    if (store->lock < 0)
        return; /* a reader, or a draft */
    if (store->newest < 0)
        store->newest =
            open_beside(store->path, NEWEST_ENDING, O_WRONLY | O_CREAT, &(struct stat){0});
    int len = snprintf(note, sizeof note, "%s %lld %s", store->state.broker, (long long)seq, hash);
    if (store->newest < 0 || len < 0 || len >= NOTE_SIZE)
        return;
    memset(note + len, ' ', sizeof note - (size_t)len);
    note[NOTE_SIZE - 1] = '\n';
    (void)!pwrite(store->newest, note, sizeof note, 0);
}

void newest_note(struct store *store)
{
    const struct state *state = &store->state;
    char hash[HASH_HEX_SIZE];

    write_note(store, state->seq,
               sodium_bin2hex(hash, sizeof hash, state->hash, sizeof state->hash));
}

void newest_forget(const char *path)
{
    AUTO_FREE char *name = text_format("%s" NEWEST_ENDING, path);

    (void)unlink(name);
}

static const char *hash_of(struct reader record, char out[HASH_HEX_SIZE])
{
    uint8_t hash[crypto_hash_sha256_BYTES];

    (void)crypto_hash_sha256(hash, record.at, record.left);
    return sodium_bin2hex(out, HASH_HEX_SIZE, hash, sizeof hash);
}

static bool check_holds(struct store *store, int64_t seq, struct reader hash, const char *witness,
                        struct err *err)
{
    static const char sql[] = "SELECT (SELECT min(seq) FROM audit), (SELECT max(seq) FROM audit),"
                              " (SELECT record FROM audit WHERE seq = ?)";
    AUTO(query) row = db_query(store, sql, VALUES(db_integer(seq)), err);
    char found[HASH_HEX_SIZE];

    if (!db_next(&row, err))
        return false;
    const int64_t first = db_column_integer(&row, 0), last = db_column_integer(&row, 1);
    if (seq > last)
        return err_set(err, ERR_DAMAGED, BEHIND_HINT,
                       "%s has gone back in time: it ends at record %lld, but %s shows that the "
                       "broker wrote record %lld",
                       store->path, (long long)last, witness, (long long)seq);
    return seq < first || reader_is(hash, hash_of(db_column(&row, 2), found)) ||
           err_set(err, ERR_DAMAGED, BEHIND_HINT,
                   "%s has gone back in time, or was changed: its record %lld is not the one that "
                   "%s shows",
                   store->path, (long long)seq, witness);
}

bool store_check_holds(struct store *store, int64_t seq, struct reader record, const char *witness,
                       struct err *err)
{
    char hash[HASH_HEX_SIZE];

    if (check_holds(store, seq, reader_of_text(hash_of(record, hash)), witness, err))
        return true;
    /* The next start may have another log, and must not pass for that. */
    if (err->code == ERR_DAMAGED)
        write_note(store, seq, hash);
    return false;
}

/* A read is not atomic against the broker's write, so it takes two that agree. */
static bool read_note(const char *path, char note[NOTE_SIZE])
{
    AUTO_CLOSE int fd = open_beside(path, NEWEST_ENDING, O_RDONLY, &(struct stat){0});
    char again[NOTE_SIZE];

    do {
        if (pread(fd, note, NOTE_SIZE, 0) != NOTE_SIZE ||
            pread(fd, again, NOTE_SIZE, 0) != NOTE_SIZE)
            return false;
    } while (memcmp(note, again, NOTE_SIZE) != 0);
    return true;
}

bool store_check_newest(struct store *store, struct err *err)
{
    static const char witness[] = STORE_FILE NEWEST_ENDING;
    char note[NOTE_SIZE] = "";
    struct reader in = reader_of(note, sizeof note), broker, hash;
    uint64_t seq = 0;

    if (!read_note(store->path, note) || !reader_until(&in, " ", &broker) ||
        !reader_number(&in, 10, INT64_MAX, &seq) || !reader_skip(&in, " ") ||
        !reader_take(&in, HASH_HEX_SIZE - 1, &hash))
        return true;
    if (!reader_is(broker, store->state.broker))
        return err_set(err, ERR_DAMAGED, BEHIND_HINT,
                       "%s was replaced: it is the store of broker %s, but %s shows that broker "
                       "%.*s wrote here last",
                       store->path, store->state.broker, witness, (int)broker.left, broker.at);
    return check_holds(store, (int64_t)seq, hash, witness, err);
}
