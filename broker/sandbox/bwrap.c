#include "broker/sandbox/bwrap.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/sandbox/environment.h"
#include "broker/sandbox/layer.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BWRAP_OUTPUT_MAX = 64 << 10 };

void invocation_drop(struct invocation *invocation)
{
    while (invocation->fds.count)
        fd_drop(&invocation->fds.at[--invocation->fds.count]);
    free(MOVE(invocation->fds.at));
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
    invocation_add(invocation, flag, integer_format(number).text, NULL);
}

void invocation_add_fd(struct invocation *invocation, const char *flag, int fd)
{
    add_number(invocation, flag, fd);
    ARRAY_ADD(&invocation->fds, fd);
}

void invocation_add_text(struct invocation *invocation, const char *flag, const char *text)
{
    const int fd = fd_in_memory(reader_of_text(text));

    if (fd < 0)
        invocation->failure = errno;
    else
        invocation_add_fd(invocation, flag, fd);
}

static void add_mount(struct invocation *invocation, const struct mount *mount, const char *layer,
                      int64_t memory)
{
    static const char *const flags[] = {
        [MOUNT_READ] = "--ro-bind",     [MOUNT_WRITE] = "--bind",        [MOUNT_OWN] = "--bind",
        [MOUNT_OWN_READ] = "--ro-bind", [MOUNT_COPY] = "--ro-bind-data", [MOUNT_FILE] = "--file",
        [MOUNT_LINK] = "--symlink",
    };

    if (mount->kind == MOUNT_WRITE && layer) {
        layer_add_overlay(layer, mount, invocation);
    } else if (mount->kind == MOUNT_COPY || mount->kind == MOUNT_FILE) {
        invocation_add_text(invocation, flags[mount->kind], mount->source);
    } else if (mount->kind == MOUNT_NULL) {
        invocation_add(invocation, "--dev-bind", "/dev/null", NULL);
    } else if (mount->kind == MOUNT_CLOSED) {
        invocation_add(invocation, "--perms", "0444", "--tmpfs", mount->target, "--remount-ro",
                       NULL);
    } else if (mount->kind == MOUNT_MEMORY) {
        if (memory)
            add_number(invocation, "--size", memory);
        invocation_add(invocation, "--tmpfs", NULL);
    } else {
        invocation_add(invocation, flags[mount->kind], mount->source, NULL);
    }
    invocation_add(invocation, mount->target, NULL);
}

/* A directory on which something is mounted cannot be renamed. Neither can a file be moved across
 * a mount, so the pins are covered by the whole mount once more. */
static void add_pins(struct invocation *invocation, const struct mount *mount)
{
    for (const struct mount *pin = mount->pins; pin; pin = pin->next)
        invocation_add(invocation, "--bind", pin->source, pin->target, NULL);
    if (mount->pins)
        invocation_add(invocation, "--bind", mount->source, mount->target, NULL);
}

void invocation_add_namespaces(struct invocation *invocation)
{
    invocation_add(invocation, "--unshare-all", "--unshare-user", "--cap-drop", "ALL",
                   "--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "chit", NULL);
}

void invocation_add_layout(struct invocation *invocation, const struct layout *layout,
                           const char *layer, int64_t memory)
{
    invocation_add_namespaces(invocation);
    add_number(invocation, "--uid", layout->uid);
    add_number(invocation, "--gid", layout->gid);
    invocation_add(invocation, "--proc", "/proc", "--dev", "/dev", NULL);
    for (const struct mount *mount = layout->mounts; mount; mount = mount->next) {
        add_mount(invocation, mount, layer, memory);
        if (!layer)
            add_pins(invocation, mount);
    }
    invocation_add(invocation, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir",
                   layout->workdir, NULL);
}

bool invocation_check(const struct invocation *invocation, struct err *err)
{
    errno = invocation->failure;
    return !invocation->failure || err_errno(err, "cannot prepare the sandbox's mounts");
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
    AUTO_FREE char **argv = xcalloc(argz_count(words->data, words->len) + 1, sizeof *argv);

    if (!keep_no_descriptors())
        return;
    for (size_t i = 0; i < invocation->fds.count; i++)
        if (fcntl(invocation->fds.at[i], F_SETFD, 0) < 0)
            return;
    argz_extract(words->data, words->len, argv);
    execve(words->data, argv, (char *[]){NULL});
}

/* Runs the command to its end, and collects both of its outputs. */
static bool capture(const struct invocation *invocation, struct buf *output, struct err *err)
{
    AUTO_CLOSE int file = fd_in_memory(reader_of_text(""));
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
    if (!fd_read_all(file, BWRAP_OUTPUT_MAX, output, err))
        return false;
    struct reader said = reader_trim(reader_of_text(buf_text(output)));
    return status == 0 || err_set(err, ERR_UNSUPPORTED, "run chit doctor", "%s failed: %.*s",
                                  invocation->words.data, (int)said.left, (const char *)said.at);
}

bool bwrap_find(const struct layout *layout, char **out, struct err *err)
{
    *out = find_on_path(layout, "bwrap");
    return *out || err_set(err, ERR_NOT_FOUND, "install the package bubblewrap",
                           "bwrap is not on the PATH");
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

/* The profile names /usr/bin/chit, and AppArmor goes by the path of the program that runs. */
static void advise_profile(const struct host_facts *host, struct err *err)
{
    static const char cause[] = "AppArmor gives user namespaces only to programs with a profile "
                                "(kernel.apparmor_restrict_unprivileged_userns=1)";
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+- ";
    const char *program = host->program, *profile = host->apparmor_profile;
    AUTO_FREE char *fix =
        program && profile && !program[strspn(program, plain)] && !profile[strspn(profile, plain)]
            ? text_format("%s; install chit's: sed 's|/usr/bin/chit|%s|' '%s' | sudo tee "
                          "/etc/apparmor.d/chit && sudo apparmor_parser -r /etc/apparmor.d/chit",
                          cause, program, profile)
            : NULL;

    if (fix && strlen(fix) < sizeof err->hint)
        err_hint(err, "%s", fix);
    else
        err_hint(err,
                 "%s; copy share/chit/apparmor/chit to /etc/apparmor.d, put this program's path "
                 "in it, and run: sudo apparmor_parser -r /etc/apparmor.d/chit",
                 cause);
}

#define OR_FROM_OUTSIDE ", or make the task outside with `chit task create`"

/* The kernel answers most of these causes with the same EPERM, so the host's settings decide. What
 * stops a namespace from being made comes before what stops its use. */
void bwrap_diagnose(const char *said, const struct host_facts *host, struct err *err)
{
    const bool not_made = strstr(said, "new namespace");
    const bool denied =
        not_made || strstr(said, "Permission denied") || strstr(said, "Operation not permitted");
    const char *label = host->apparmor_label ?: "unconfined";

    if (host->lacks_user_namespaces)
        err_hint(err, "this kernel has no user namespaces; use one built with CONFIG_USER_NS");
    else if (host->allows_none)
        err_hint(err, "user.max_user_namespaces is 0; run `sudo sysctl -w "
                      "user.max_user_namespaces=16384`, and keep that in /etc/sysctl.d");
    else if (strstr(said, "ENOSPC"))
        err_hint(err, "a limit on namespaces is used up; raise the sysctls user.max_*_namespaces, "
                      "on the host if this is a container");
    else if (not_made && host->only_for_root && !host->is_root)
        err_hint(err, "kernel.unprivileged_userns_clone is 0; run `sudo sysctl -w "
                      "kernel.unprivileged_userns_clone=1`, and keep that in /etc/sysctl.d");
    else if (not_made && host->user_unmapped)
        err_hint(err, "this user has no id in the user namespace that chit runs in; map one, as "
                      "`unshare --map-current-user` does");
    else if (not_made && host->in_chroot)
        err_hint(err, "the kernel gives no user namespace under chroot; enter the tree with "
                      "pivot_root or systemd-nspawn");
    else if (not_made && host->has_seccomp_filter)
        err_hint(err, "a seccomp filter, such as a container's or a unit's RestrictNamespaces=, "
                      "refuses user namespaces; allow them there" OR_FROM_OUTSIDE);
    else if (denied && strstr(label, "(enforce)"))
        err_hint(err,
                 "chit runs under the AppArmor profile %.100s; allow userns, mount and "
                 "pivot_root in it" OR_FROM_OUTSIDE,
                 label);
    else if (strstr(said, "mount proc"))
        err_hint(
            err,
            "parts of /proc are covered, as in a container, so the kernel refuses a new "
            "one; uncover them (Docker: --security-opt systempaths=unconfined)" OR_FROM_OUTSIDE);
    else if (denied && host->apparmor_restricts && !host->is_root &&
             text_equal(label, "unconfined"))
        advise_profile(host, err);
    else if (denied)
        err_hint(err, "user namespaces are refused, and no setting that chit knows says why; look "
                      "for a security module's denial in `sudo dmesg`" OR_FROM_OUTSIDE);
    else
        err_hint(err, "bubblewrap fails even for an empty sandbox; install it again");
}

bool bwrap_probe(const char *bwrap, struct err *err)
{
    AUTO(invocation) invocation = {0};
    AUTO(buf) output = {0};

    invocation_add(&invocation, bwrap, NULL);
    invocation_add_namespaces(&invocation);
    invocation_add(&invocation, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--",
                   bwrap, "--version", NULL);
    if (capture(&invocation, &output, err))
        return true;
    if (err->code == ERR_UNSUPPORTED) {
        AUTO(host_facts) host = host_facts_read();
        bwrap_diagnose(buf_text(&output), &host, err);
    }
    return false;
}
