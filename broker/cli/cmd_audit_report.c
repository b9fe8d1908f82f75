#include "broker/cli/cmd_audit_report.h"

#include "broker/audit/report.h"
#include "broker/cli/audit_cli.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Only an earlier report is replaced: a slip of the hand must not cost an export or a database. */
static bool open_output(const char *path, int *out, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    char start[16];
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return err_errno(err, "cannot create %s", path);
    if (S_ISREG(info.st_mode) && info.st_size > 0) {
        ssize_t got = pread(fd, start, sizeof start, 0);
        struct reader in = reader_of(start, got > 0 ? (size_t)got : 0);

        if (!reader_skip(&in, "<!doctype html>") && !reader_skip(&in, "{\"columns\""))
            return err_set(err, ERR_CONFLICT, "name another file, or remove this one",
                           "%s exists and is not a report", path);
        if (ftruncate(fd, 0) < 0)
            return err_errno(err, "cannot replace %s", path);
    }
    *out = MOVE_FD(fd);
    return true;
}

bool run_audit_report(struct args *args, struct err *err)
{
    const char *path = args_value(args, "output");
    bool as_json = args_has(args, "json");
    AUTO(source) *source = NULL;
    AUTO(audit_query) *filter = NULL;
    AUTO(trust) trust = {0};
    AUTO_CLOSE int file = -1;

    if (!path && !as_json && isatty(STDOUT_FILENO))
        return err_set(err, ERR_USAGE, "add -o report.html", "a page is not for a terminal");
    if (!args_has(args, "from"))
        (void)cli_audit_sign();
    if (!cli_audit_trust(args, &trust, err) || !cli_audit_evidence(args, &source, err) ||
        !cli_audit_filter(args, source, &filter, err) || (path && !open_output(path, &file, err)))
        return false;
    const struct report_request request = {source, filter, &trust, as_json,
                                           path ? file : STDOUT_FILENO};
    bool is_partial = false;
    if (!report_write(&request, &is_partial, err))
        return false;
    if (is_partial)
        print_message("Warning: only a part of the log is verified. The report says which.");
    if (path)
        print_message("Wrote %s.", path);
    return true;
}
