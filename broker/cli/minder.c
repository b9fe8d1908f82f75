#include "broker/cli/minder.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/cli/cli.h"
#include "broker/cli/launch.h"
#include "broker/settings/starter.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum {
    LOOK_MS = 50,
    UNSEEN_LOOK_MS = 500, /* at a broker whose process cannot be watched */
    START_AGAIN_MS = 500, /* at the soonest, should a broker die each time it starts */
    TRY_AGAIN_MS = 5 * SECOND_MS,
};

/* What to say of a broker that is another's to start, once it has been away too long for a restart.
 */
static const struct {
    int64_t after;
    const char *message, *hint;
} absences[] = {
    [STARTER_NOBODY] = {SECOND_MS, "the broker was stopped",
                        "start it with any command that needs it, such as `chit task list`"},
    [STARTER_COMMAND] = {0, "the broker has gone, and its store is not yours",
                         "its owner starts it with any command that needs it"},
    [STARTER_SERVE] = {SECOND_MS, "the broker that `chit serve` ran has gone",
                       "run `chit serve` again, with the same flags"},
    [STARTER_SERVICE] = {3 * SECOND_MS, "the broker has gone, and systemd has not started it again",
                         "see `systemctl status chit`, with --user for your own"},
};

struct duty {
    const struct settings *settings;
    const char *task_dir;
    bool may_start; /* a broker started from here would have the task's store */
    int64_t start_at;
};

/* The terminal may be raw, for the command's sake. */
PRINTF(1, 2) static void say(const char *fmt, ...)
{
    struct termios modes;
    bool is_raw = tcgetattr(STDERR_FILENO, &modes) == 0 && !(modes.c_oflag & OPOST);
    char text[2 * sizeof(struct err)];
    AUTO(buf) line = {0};
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    buf_add_printable(&line, text);
    (void)fprintf(stderr, "%s%s", buf_text(&line), is_raw ? "\r\n" : "\n");
}

static void say_absent(const char *message, const char *hint)
{
    say("chit: %s; the command's requests wait a while for it, then fail", message);
    say("  hint: %s", hint);
}

/* With the settings of this moment: a rotation may have changed the key file. */
static bool start_broker(struct duty *duty, struct err *err)
{
    AUTO(settings) settings = {0};
    bool started = settings_load(&settings, err) && launch_again(&settings, err);

    duty->start_at = clock_boot() + (started ? START_AGAIN_MS : TRY_AGAIN_MS);
    return started;
}

static bool task_lives(const struct duty *duty)
{
    return access(duty->task_dir, F_OK) == 0;
}

static void await_return(struct duty *duty)
{
    const int64_t gone_at = clock_boot();
    bool said = false;
    struct err err;

    for (; task_lives(duty) && !unix_is_served(duty->settings->admin_socket);
         clock_sleep(LOOK_MS)) {
        enum starter starter = starter_get(duty->settings);

        if (starter != STARTER_COMMAND || !duty->may_start) {
            if (!said && (said = clock_boot() - gone_at >= absences[starter].after))
                say_absent(absences[starter].message, absences[starter].hint);
        } else if (clock_boot() < duty->start_at) {
            continue;
        } else if (start_broker(duty, &err)) {
            say("chit: the broker had gone, and was started again");
            return;
        } else if (!said && err.code != ERR_CONFLICT) {
            err_prefix(&err, "the broker has gone, and cannot be started again");
            say_absent(err.message, err.hint);
            said = true;
        }
    }
    duty->start_at = 0;
    if (said && task_lives(duty))
        say("chit: the broker is back");
}

static void await_departure(const struct duty *duty)
{
    pid_t pid;
    AUTO_CLOSE int process = broker_process(duty->settings, &pid);

    if (process >= 0)
        (void)poll(&(struct pollfd){process, POLLIN}, 1, -1);
    else if (unix_is_served(duty->settings->admin_socket))
        clock_sleep(UNSEEN_LOOK_MS);
}

/* In a session of its own and without input, it has no terminal to ask on, and gets no Ctrl-C. */
_Noreturn static void mind(struct duty *duty, pid_t parent)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || setsid() < 0 ||
        dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDOUT_FILENO) < 0)
        _exit(1);
    while (task_lives(duty)) {
        await_departure(duty);
        await_return(duty);
    }
    _exit(0);
}

static bool is_same_directory(const char *a, const char *b)
{
    struct stat first, second;

    return a && stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool minder_start(const struct settings *settings, const json_t *task, struct minder *out,
                  struct err *err)
{
    /* The first of these paths is the broker's home. */
    const char *home = json_string_value(json_array_get(json_object_get(task, "private_paths"), 0));
    struct duty duty = {
        .settings = settings,
        .task_dir = json_get_string(task, "dir"),
        .may_start = is_same_directory(home, settings->state_dir),
    };
    const pid_t parent = getpid();

    /* Were it ignored, the minder's pid could be another process's by the end. */
    (void)signal(SIGCHLD, SIG_DFL);
    (void)fflush(NULL);
    out->pid = fork();
    if (out->pid == 0)
        mind(&duty, parent);
    return out->pid > 0 || err_errno(err, "cannot start a process to mind the broker");
}

void minder_drop(struct minder *minder)
{
    if (minder->pid <= 0)
        return;
    (void)kill(minder->pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(minder->pid, NULL, 0));
    minder->pid = 0;
}
