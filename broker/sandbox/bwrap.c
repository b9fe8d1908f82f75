#include "broker/sandbox/bwrap.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/environment.h"
#include "broker/sandbox/layer.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT_MAX = 64 << 10, NUMBER_TEXT = 24 };

void invocation_drop(struct invocation *invocation)
{
    int *fds = (void *)invocation->fds.data;

    for (size_t i = 0; i < invocation->fds.len / sizeof *fds; i++)
        fd_drop(&fds[i]);
    buf_drop(&invocation->fds);
    buf_drop(&invocation->words);
}

void invocation_add(struct invocation *invocation, ...)
{
    va_list words;

    va_start(words, invocation);
    for (const char *word; (word = va_arg(words, const char *));)
        buf_add(&invocation->words, word, strlen(word) + 1);
    va_end(words);
}

static void add_number(struct invocation *invocation, const char *flag, int64_t number)
{
    char text[NUMBER_TEXT];

    (void)snprintf(text, sizeof text, "%" PRId64, number);
    invocation_add(invocation, flag, text, NULL);
}

void invocation_pass(struct invocation *invocation, int fd)
{
    buf_add(&invocation->fds, &fd, sizeof fd);
    if (invocation->fds.failed)
        fd_drop(&fd);
}

void invocation_add_fd(struct invocation *invocation, const char *flag, int fd)
{
    add_number(invocation, flag, fd);
    invocation_pass(invocation, fd);
}

void invocation_add_text(struct invocation *invocation, const char *flag, const char *text)
{
    AUTO_CLOSE int fd = memfd_create("chit", MFD_CLOEXEC);
    struct err ignored;

    if (fd < 0 || !fd_write_all(fd, text, strlen(text), &ignored) || lseek(fd, 0, SEEK_SET) < 0)
        invocation->failure = errno;
    else
        invocation_add_fd(invocation, flag, MOVE_FD(fd));
}

static void add_overlay(struct invocation *invocation, const struct mount *mount, const char *layer)
{
    AUTO(layer_dirs) dirs = {0};

    if (!layer_dirs_make(layer, mount, &dirs))
        invocation->failure = errno;
    else
        invocation_add(invocation, "--overlay-src", mount->source, "--overlay", dirs.changes,
                       dirs.work, NULL);
}

static void add_mount(struct invocation *invocation, const struct mount *mount, const char *layer,
                      int64_t memory)
{
    static const char *const flags[] = {
        [MOUNT_READ] = "--ro-bind",      [MOUNT_WRITE] = "--bind", [MOUNT_PIN] = "--bind",
        [MOUNT_COPY] = "--ro-bind-data", [MOUNT_FILE] = "--file",  [MOUNT_LINK] = "--symlink",
    };

    if (mount->kind == MOUNT_WRITE && layer) {
        add_overlay(invocation, mount, layer);
    } else if (mount->kind == MOUNT_COPY || mount->kind == MOUNT_FILE) {
        invocation_add_text(invocation, flags[mount->kind], mount->source);
    } else if (mount->kind == MOUNT_MEMORY) {
        if (memory)
            add_number(invocation, "--size", memory);
        invocation_add(invocation, "--tmpfs", NULL);
    } else {
        invocation_add(invocation, flags[mount->kind], mount->source, NULL);
    }
    invocation_add(invocation, mount->target, NULL);
}

static void add_namespaces(struct invocation *invocation)
{
    invocation_add(invocation, "--unshare-all", "--unshare-user", "--cap-drop", "ALL",
                   "--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "chit", NULL);
}

void invocation_add_layout(struct invocation *invocation, const struct layout *layout,
                           const char *layer, int64_t memory)
{
    add_namespaces(invocation);
    add_number(invocation, "--uid", layout->uid);
    add_number(invocation, "--gid", layout->gid);
    invocation_add(invocation, "--proc", "/proc", "--dev", "/dev", NULL);
    for (const struct mount *mount = layout->mounts; mount; mount = mount->next)
        add_mount(invocation, mount, layer, memory);
    invocation_add(invocation, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir",
                   layout->workdir, NULL);
}

bool invocation_check(const struct invocation *invocation, struct err *err)
{
    errno = invocation->failure;
    return (!invocation->failure || err_errno(err, "cannot prepare the sandbox's mounts")) &&
           buf_check(&invocation->words, err) && buf_check(&invocation->fds, err);
}

static bool keep_no_descriptors(void)
{
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        return true;
    /* Before Linux 5.11. */
    const long end = sysconf(_SC_OPEN_MAX);
    for (int fd = STDERR_FILENO + 1; fd < end; fd++)
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
    return end > 0;
}

void invocation_exec(const struct invocation *invocation)
{
    const struct buf *words = &invocation->words;
    const int *fds = (const void *)invocation->fds.data;
    AUTO_FREE char **argv = calloc(argz_count(words->data, words->len) + 1, sizeof *argv);

    if (!argv || !keep_no_descriptors())
        return;
    for (size_t i = 0; i < invocation->fds.len / sizeof *fds; i++)
        if (fcntl(fds[i], F_SETFD, 0) < 0)
            return;
    argz_extract(words->data, words->len, argv);
    execve(words->data, argv, (char *[]){NULL});
}

/* Runs it to its end, and collects both of its outputs. */
static bool capture(const struct invocation *invocation, struct buf *output, struct err *err)
{
    AUTO_CLOSE int file = memfd_create("output", MFD_CLOEXEC);
    int status = -1;

    if (!invocation_check(invocation, err))
        return false;
    (void)signal(SIGCHLD, SIG_DFL);
    pid_t child = file < 0 ? -1 : fork();
    if (child == 0) {
        if (dup2(file, STDOUT_FILENO) >= 0 && dup2(file, STDERR_FILENO) >= 0)
            invocation_exec(invocation);
        _exit(EXIT_FAILURE);
    }
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ||
        lseek(file, 0, SEEK_SET) < 0)
        return err_errno(err, "cannot run %s", invocation->words.data);
    if (!fd_read_all(file, OUTPUT_MAX, output, err))
        return false;
    struct reader said = reader_trim(reader_of_text(buf_text(output)));
    return status == 0 || err_set(err, ERR_UNSUPPORTED, "run chit doctor", "%s failed: %.*s",
                                  invocation->words.data, (int)said.left, (const char *)said.at);
}

bool bwrap_find(const struct layout *layout, char **out, struct err *err)
{
    char *found = find_on_path(layout, "bwrap");

    if (!found)
        return err_set(err, ERR_NOT_FOUND, "install the package bubblewrap",
                       "bwrap is not on the PATH");
    *out = found;
    return true;
}

bool bwrap_version(const char *bwrap, unsigned *out, struct err *err)
{
    AUTO(invocation) invocation = {0};
    AUTO(buf) output = {0};
    uint64_t major, minor;

    invocation_add(&invocation, bwrap, "--version", NULL);
    if (!capture(&invocation, &output, err))
        return false;
    struct reader text = reader_of_text(buf_text(&output));
    if (!reader_skip(&text, "bubblewrap ") || !reader_number(&text, 10, 99, &major) ||
        !reader_skip(&text, ".") || !reader_number(&text, 10, 99, &minor))
        return err_set(err, ERR_UNSUPPORTED, "install the package bubblewrap",
                       "%s does not tell its version", bwrap);
    *out = (unsigned)(major * 100 + minor);
    return true;
}

bool bwrap_probe(const char *bwrap, struct err *err)
{
    AUTO(invocation) invocation = {0};
    AUTO(buf) output = {0};

    invocation_add(&invocation, bwrap, NULL);
    add_namespaces(&invocation);
    invocation_add(&invocation, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--",
                   bwrap, "--version", NULL);
    return capture(&invocation, &output, err);
}
