/* Takes the input as an export. A report runs the line reader, the verifier and all that reads a
 * record's members; history and the reader of kept checkpoints get the same file. */
#include "base/file.h"
#include "broker/audit/history.h"
#include "broker/audit/report.h"
#include "broker/audit/source_export.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static bool ignore_row(void *context, json_t *row, struct err *err)
{
    (void)context, (void)row, (void)err;
    return true;
}

static bool check_links(void *context, struct record *record, struct err *err)
{
    struct hash_text *prev = context;

    (void)err;
    if (!record->readable || (prev->text[0] && !reader_is(record->prev, prev->text)))
        abort(); /* the verifier passed a chain that does not link */
    *prev = record_hash(record);
    return true;
}

static bool examine(const char *path, struct err *err)
{
    const struct audit_query all = {0},
                             place = {.repo = "acme/app1", .origin = "https://forge.test"};
    AUTO_CLOSE int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    AUTO(source) *source = NULL;
    AUTO(trust) trust = {0};
    struct hash_text prev = {""};
    bool is_partial;

    if (!source_open_export(path, &source, err))
        return false;
    bool ok = trust_add_checkpoints(&trust, path, err);
    if (report_write(&(struct report_request){source, &all, &trust, true, sink}, &is_partial, err))
        ok &= source_read(source, &(struct audit_query){.raw = true}, check_links, &prev, err);
    ok &= audit_history(source, HISTORY_LEASES, &place, NULL, ignore_row, NULL, err);
    return audit_history(source, HISTORY_GRANTS, &all, NULL, ignore_row, NULL, err) && ok;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int file = memfd_create("export", MFD_CLOEXEC);
    struct err err;
    char path[32];

    if (sodium_init() < 0 || !fd_write_all(file, data, size, &err))
        abort();
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    if (!examine(path, &err) && !err.message[0])
        abort();
    return 0;
}
