#include "broker/settings/systemd_creds.h"

#include "base/file.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CREDENTIAL_FILE_MAX = 1 << 20, TIME_LIMIT_SECONDS = 60 };

static void become_tool(int input, int output, int errors, const char *verb, bool per_user)
{
    if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(errors, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    (void)alarm(TIME_LIMIT_SECONDS); /* a TPM may never answer */
    (void)execlp("systemd-creds", "systemd-creds", per_user ? "--user" : "--no-pager",
                 "--name=chit-key", verb, "-", "-", NULL);
    perror("cannot run it");
    _exit(EXIT_FAILURE);
}

static bool run_tool(const char *verb, struct reader given, bool per_user, struct buf *out,
                     struct err *err)
{
    AUTO(buf) complaint = {0};
    int status = -1;

    if (!base_forbid_dumps())
        return err_errno(err, "cannot switch off core dumps");
    /* Memory files, so that a key is never in an argument or on a disk. */
    AUTO_CLOSE int input = fd_in_memory(given);
    AUTO_CLOSE int output = fd_in_memory(reader_of_text(""));
    AUTO_CLOSE int errors = fd_in_memory(reader_of_text(""));
    if (input < 0 || output < 0 || errors < 0)
        return err_errno(err, "cannot create a memory file");
    (void)signal(SIGCHLD, SIG_DFL);
    const pid_t child = fork();
    if (child == 0)
        become_tool(input, output, errors, verb, per_user);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return err_errno(err, "cannot run systemd-creds");
    if (lseek(output, 0, SEEK_SET) < 0 || lseek(errors, 0, SEEK_SET) < 0)
        return err_errno(err, "cannot rewind a memory file");
    if (status == 0)
        return fd_read_all(output, CREDENTIAL_FILE_MAX, out, err);
    if (!fd_read_all(errors, CREDENTIAL_FILE_MAX, &complaint, err))
        return false;
    const struct reader words = reader_trim(reader_of_text(buf_text(&complaint)));
    return err_set(err, ERR_UNSUPPORTED, "it needs systemd 250 or later, and a machine id",
                   "systemd-creds %s failed: %.*s", verb, (int)words.left, (const char *)words.at);
}

bool creds_encrypt(struct reader key, bool per_user, struct buf *out, struct err *err)
{
    return run_tool("encrypt", key, per_user, out, err);
}

bool creds_read(const char *path, bool per_user, struct buf *out, struct err *err)
{
    AUTO(buf) sealed = {0};

    return file_read(path, CREDENTIAL_FILE_MAX, &sealed, err) &&
           run_tool("decrypt", buf_reader(&sealed), per_user, out, err);
}
