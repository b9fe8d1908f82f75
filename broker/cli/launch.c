#include "broker/cli/launch.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STARTUP_FD = 3, /* where the keeper reads its settings and the unseal bytes */
    START_TIMEOUT_MS = 2 * MINUTE_MS,
    START_POLL_MS = 2,
    START_LOG_MAX = 1 << 20,
};

struct launch {
    char *program;
    int startup;
};

static void launch_drop(struct launch *launch)
{
    free(MOVE(launch->program));
    fd_drop(&launch->startup);
}

static bool check_store(const struct settings *settings, struct err *err)
{
    if (access(settings->database, F_OK) == 0)
        return true;
    return err_set(err, ERR_UNAVAILABLE,
                   "run 'chit init'; or, if the broker is a system service, start it and check "
                   "CHIT_RUNTIME_DIR",
                   "no broker answers on %s, and there is no store of yours in %s",
                   settings->admin_socket, settings->home);
}

static bool write_startup(const struct settings *settings, int fd, struct err *err)
{
    AUTO(buf) bytes = {0};
    AUTO(buf) encoded = {0};
    AUTO(buf) text = {0};
    struct unseal unseal;

    if (!settings_unseal(settings, &bytes, &unseal, err))
        return false;
    buf_add_base64(&encoded, unseal.bytes.at, unseal.bytes.left, BASE64_PADDED);
    json_auto_t *startup = json_pack(
        "{s:O, s:{s:s, s:s}}", "config", settings->config, "unseal", "kind",
        unseal.kind == SLOT_KEY_FILE ? "key_file" : "passphrase", "bytes", buf_text(&encoded));
    buf_add_json(&text, startup);
    return buf_check(&encoded, err) && buf_check(&text, err) &&
           fd_write_all(fd, text.data, text.len, err) &&
           (lseek(fd, 0, SEEK_SET) == 0 || err_errno(err, "cannot rewind a memory file"));
}

/* The unseal bytes travel in a memory file: never in an argument, the environment or on disk. */
static bool prepare(const struct settings *settings, struct launch *launch, struct err *err)
{
    if (!base_forbid_dumps())
        return err_errno(err, "cannot switch off core dumps");
    if (setenv("CHIT_HOME", settings->home, 1) != 0 ||
        setenv("CHIT_RUNTIME_DIR", settings->runtime_dir, 1) != 0)
        return err_no_memory(err);
    AUTO_CLOSE int fd = memfd_create("chit-startup", MFD_CLOEXEC);
    /* Moved up, out of the way of the descriptors that the keeper is given. */
    launch->startup = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STARTUP_FD + 1);
    if (launch->startup < 0)
        return err_errno(err, "cannot create a memory file");
    return settings_find_program("chit-keeper", &launch->program, err) &&
           write_startup(settings, launch->startup, err);
}

static void close_from(int first)
{
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return;
    for (long fd = sysconf(_SC_OPEN_MAX); fd >= first; fd--) /* before Linux 5.9 */
        (void)close((int)fd);
}

static bool exec_keeper(const struct launch *launch, struct err *err)
{
    if (launch->program && dup2(launch->startup, STARTUP_FD) == STARTUP_FD) {
        close_from(STARTUP_FD + 1);
        (void)execv(launch->program, (char *[]){launch->program, NULL});
    }
    return err_errno(err, "cannot run %s", launch->program);
}

bool launch_in_place(const struct settings *settings, struct err *err)
{
    AUTO(launch) launch = {.startup = -1};

    if (access(settings->database, F_OK) != 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "run 'chit init' first", "there is no store in %s",
                       settings->home);
    return prepare(settings, &launch, err) && exec_keeper(&launch, err);
}

/* The keeper outlives the command, so it must hold none of its terminal, pipes or directory. */
static bool detach(int log, struct err *err)
{
    sigset_t none;

    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    (void)sigemptyset(&none);
    (void)sigprocmask(SIG_SETMASK, &none, NULL);
    (void)unsetenv("NOTIFY_SOCKET");
    int output = fcntl(log, F_DUPFD_CLOEXEC, STARTUP_FD), input = open("/dev/null", O_RDONLY);
    if (output < 0 || input < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0 || setsid() < 0 ||
        chdir("/") < 0)
        return err_errno(err, "cannot detach the broker");
    return true;
}

/* Finds what err_report wrote among the JSON lines that the keeper logged before it gave up. */
static bool explain_exit(int log, off_t from, const char *log_path, struct err *err)
{
    AUTO(buf) text = {0};
    struct reader line, name;

    if (lseek(log, from, SEEK_SET) < 0 || !fd_read_all(log, START_LOG_MAX, &text, err))
        buf_truncate(&text, 0);
    err_set(err, ERR_UNAVAILABLE, "", "it gave no reason");
    err_hint(err, "see %s", log_path);
    for (struct reader in = reader_of(text.data, text.len); reader_field(&in, '\n', &line);) {
        if (reader_skip(&line, "  hint: "))
            err_hint(err, "%.*s", (int)line.left, line.at);
        else if (reader_peek(&line) != '{' && reader_until(&line, ": ", &name))
            err_set(err, ERR_UNAVAILABLE, err->hint, "%.*s", (int)line.left, line.at);
    }
    return err_prefix(err, "the broker did not start");
}

static bool start_and_wait(const struct settings *settings, struct err *err)
{
    AUTO(launch) launch = {.startup = -1};
    AUTO_FREE char *log_path = text_format("%s/broker.log", settings->home);

    if (!log_path)
        return err_no_memory(err);
    if (!prepare(settings, &launch, err))
        return err_prefix(err, "the broker is not running, and cannot be started");
    AUTO_CLOSE int log = open(log_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    off_t from = log < 0 ? -1 : lseek(log, 0, SEEK_END);
    if (from < 0)
        return err_errno(err, "cannot open %s", log_path);
    pid_t keeper = fork();
    if (keeper < 0)
        return err_errno(err, "cannot start the broker");
    if (keeper == 0)
        _exit(detach(log, err) && exec_keeper(&launch, err) ? 0 : err_report(err));

    for (int64_t end = clock_boot() + START_TIMEOUT_MS; clock_boot() < end;) {
        bool exited = waitpid(keeper, NULL, WNOHANG) != 0;
        if (broker_is_running()) /* even if ours lost to a `chit serve` */
            return true;
        if (exited)
            return explain_exit(log, from, log_path, err);
        clock_sleep(START_POLL_MS);
    }
    err_set(err, ERR_UNAVAILABLE, "", "the broker (pid %d) is not ready after %s", (int)keeper,
            duration_format(START_TIMEOUT_MS).text);
    return err_hint(err, "see %s", log_path);
}

/* Commands that race take turns, so that one starts the broker and the rest find it. */
static bool start_once(const struct settings *settings, struct err *err)
{
    AUTO_FREE char *path = text_format("%s/start.lock", settings->home);

    if (!path)
        return err_no_memory(err);
    AUTO_CLOSE int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0 || TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) != 0)
        return err_errno(err, "cannot lock %s", path);
    return broker_is_running() || start_and_wait(settings, err);
}

/* A helper process does the work. So the command itself never holds the unseal bytes, and the
 * keeper does not stay its child. */
bool launch_detached(const struct settings *settings, struct err *err)
{
    if (!check_store(settings, err))
        return false;
    struct outcome {
        bool started;
        struct err err;
    } *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return err_no_memory(err);
    err_set(&shared->err, ERR_UNAVAILABLE, "try again", "starting the broker was interrupted");
    (void)fflush(NULL);
    pid_t helper = fork();
    if (helper == 0) {
        bool started = start_once(settings, err);
        *shared = (struct outcome){started, *err};
        _exit(0);
    }
    if (helper < 0)
        err_errno(&shared->err, "cannot start the broker");
    else
        (void)TEMP_FAILURE_RETRY(waitpid(helper, NULL, 0));
    bool started = shared->started;
    if (!started)
        *err = shared->err;
    (void)munmap(shared, sizeof *shared);
    return started;
}
