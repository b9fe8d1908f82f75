#include "broker/sandbox/systemd_scope.h"

#include "base/clock.h"
#include "broker/sandbox/cgroup_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sodium.h>

enum { MOVE_WAIT_MS = 5 * SECOND_MS, MOVE_POLL_MS = 2 };

/* Not by the PATH, which may hold a directory that an agent has written to. */
_Noreturn static void call_systemd(const char *unit, pid_t pid)
{
    static const char *const programs[] = {"/usr/bin/busctl", "/bin/busctl",
                                           "/run/current-system/sw/bin/busctl"};
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        (void)dup2(nothing, fd);
    for (size_t i = 0; i < COUNT(programs); i++)
        execl(programs[i], "busctl", getuid() == 0 ? "--system" : "--user", "--timeout=5", "call",
              "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
              "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", unit,
              "fail", "4", "Description", "s", "chit run", "Delegate", "b", "true", "CollectMode",
              "s", "inactive-or-failed", "PIDs", "au", "1", integer_format(pid).text, "0", NULL);
    _exit(EXIT_FAILURE);
}

static bool is_member(const char *unit)
{
    AUTO_FREE char *groups = cgroup_file_read("/proc/self", "cgroup");

    return strstr(groups, unit);
}

bool systemd_scope_enter(void)
{
    AUTO_FREE char *unit = text_format("chit-%08" PRIx32 ".scope", randombytes_random());
    const pid_t self = getpid();
    int status = -1;

    (void)signal(SIGCHLD, SIG_DFL);
    const pid_t child = fork();
    if (child == 0)
        call_systemd(unit, self);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || status != 0)
        return false;
    /* The reply says only that the job is queued. */
    for (const int64_t end = clock_boot() + MOVE_WAIT_MS; !is_member(unit);
         clock_sleep(MOVE_POLL_MS))
        if (clock_boot() >= end)
            return false;
    return true;
}
