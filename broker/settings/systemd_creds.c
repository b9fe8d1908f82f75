#include "broker/settings/systemd_creds.h"

#include "base/file.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CREDENTIAL_FILE_MAX = 1 << 20, TIME_LIMIT_SECONDS = 60, STREAMS = 3 };

/* Memory files, so that a key is never in an argument or on a disk. */
struct streams {
    int fds[STREAMS];
};

static void streams_drop(struct streams *streams)
{
    for (int i = 0; i < STREAMS; i++)
        fd_drop(&streams->fds[i]);
}

static bool rewind_file(int fd, struct err *err)
{
    return lseek(fd, 0, SEEK_SET) == 0 || err_errno(err, "cannot rewind a memory file");
}

static void become_tool(const struct streams *streams, const char *verb, bool per_user)
{
    for (int i = 0; i < STREAMS; i++)
        if (dup2(streams->fds[i], i) < 0)
            _exit(EXIT_FAILURE);
    (void)alarm(TIME_LIMIT_SECONDS); /* a TPM may never answer */
    (void)execlp("systemd-creds", "systemd-creds", per_user ? "--user" : "--no-pager",
                 "--name=chit-key", verb, "-", "-", NULL);
    perror("cannot run it");
    _exit(EXIT_FAILURE);
}

static bool run_tool(const char *verb, struct reader input, bool per_user, struct buf *out,
                     struct err *err)
{
    AUTO(streams) streams = {{-1, -1, -1}};
    AUTO(buf) complaint = {0};
    int *fds = streams.fds, status = -1;

    if (!base_forbid_dumps())
        return err_errno(err, "cannot switch off core dumps");
    for (int i = 0; i < STREAMS; i++)
        if ((fds[i] = memfd_create("systemd-creds", MFD_CLOEXEC)) < 0)
            return err_errno(err, "cannot create a memory file");
    if (!fd_write_all(fds[STDIN_FILENO], input.at, input.left, err) ||
        !rewind_file(fds[STDIN_FILENO], err))
        return false;
    (void)signal(SIGCHLD, SIG_DFL);
    const pid_t child = fork();
    if (child == 0)
        become_tool(&streams, verb, per_user);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return err_errno(err, "cannot run systemd-creds");
    const int said = fds[status == 0 ? STDOUT_FILENO : STDERR_FILENO];
    if (!rewind_file(said, err) ||
        !fd_read_all(said, CREDENTIAL_FILE_MAX, status == 0 ? out : &complaint, err))
        return false;
    const struct reader words = reader_trim(reader_of_text(buf_text(&complaint)));
    return status == 0 ||
           err_set(err, ERR_UNSUPPORTED, "it needs systemd 250 or later, and a machine id",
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
           run_tool("decrypt", reader_of(sealed.data, sealed.len), per_user, out, err);
}
