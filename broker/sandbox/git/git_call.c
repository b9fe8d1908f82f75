#include "broker/sandbox/git/git_call.h"

#include "base/clock.h"
#include "base/file.h"
#include "broker/sandbox/bwrap.h"
#include "broker/sandbox/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    GIT_OUTPUT_MAX = 1 << 30,
    GIT_COMPLAINT_MAX = 300,
    GIT_WAIT_MS = 60 * SECOND_MS,
    GIT_SLOW_WAIT_MS = 15 * MINUTE_MS,
};

/* Of the user's GIT_ variables, those that say where settings are. The others could name another
 * repository, as they do when chit is started by a hook. */
#define SETTINGS_VARIABLES "GIT_@(CONFIG_GLOBAL|CONFIG_SYSTEM|CONFIG_NOSYSTEM|EXEC_PATH)=*"

static void add_variables(const struct git *git, struct texts *out)
{
    const char *const given[][2] = {
        {"GIT_DIR", git->dir},
        {"GIT_COMMON_DIR", git->common},
        {"GIT_WORK_TREE", git->work_tree},
        {"GIT_OBJECT_DIRECTORY", git->objects},
        {"GIT_SHALLOW_FILE", git->shallow},
        {"GIT_CONFIG_GLOBAL", git->plain ? "/dev/null" : NULL},
        {"GIT_CONFIG_NOSYSTEM", git->plain ? "1" : NULL},
        {"HOME", git->mounts ? "/empty" : NULL}, /* for a `~` in a setting */
        {"PATH", git->tools->path},
        {"LC_ALL", "C"},
        {"GIT_ALLOW_PROTOCOL", "none"},
        {"GIT_NO_LAZY_FETCH", "1"},
        {"GIT_NO_REPLACE_OBJECTS", "1"},
        {"GIT_OPTIONAL_LOCKS", "0"},
    };

    for (size_t i = 0; i < COUNT(given); i++)
        if (given[i][1])
            texts_printf(out, "%s=%s", given[i][0], given[i][1]);
}

_Noreturn static void exec_on_host(const struct git *git, struct texts *words)
{
    struct texts variables = {0};
    struct err err;

    for (char **one = environ; *one; one++)
        if (!text_starts(*one, "GIT_") || fnmatch(SETTINGS_VARIABLES, *one, FNM_EXTMATCH) == 0)
            texts_add(&variables, *one, NULL);
    add_variables(git, &variables);
    (void)clearenv();
    for (size_t i = 0; i < variables.count; i++)
        (void)putenv(variables.at[i]);
    ARRAY_ADD(words, NULL);
    if (chdir(git->cwd ?: "/") == 0)
        execv(words->at[0], words->at);
    err_errno(&err, "cannot run %s", words->at[0]);
    _exit(err_report(&err));
}

static void add_words(struct invocation *invocation, const struct texts *words)
{
    for (size_t i = 0; i < words->count; i++)
        invocation_add(invocation, words->at[i], NULL);
}

_Noreturn static void exec_confined(const struct git *git, const struct texts *words)
{
    struct invocation invocation = {0};
    struct texts variables = {0};
    struct err err;
    int filter;

    if (!filter_build(&filter, &err))
        _exit(err_report(&err));
    invocation_add(&invocation, git->tools->bwrap, NULL);
    invocation_add_namespaces(&invocation);
    invocation_add_fd(&invocation, "--seccomp", filter);
    /* A git that was installed with its own libraries finds them through /proc. */
    invocation_add(&invocation, "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev",
                   "--dir", "/empty", NULL);
    add_words(&invocation, &git->tools->system);
    add_words(&invocation, git->mounts);
    add_variables(git, &variables);
    for (size_t i = 0; i < variables.count; i++) {
        char *value = strchr(variables.at[i], '=');

        *value++ = '\0';
        invocation_add(&invocation, "--setenv", variables.at[i], value, NULL);
    }
    invocation_add(&invocation, "--remount-ro", "/", "--chdir", "/", "--", NULL);
    add_words(&invocation, words);
    invocation_exec(&invocation);
    err_errno(&err, "cannot start bubblewrap");
    _exit(err_report(&err));
}

_Noreturn static void become_git(const struct git *git, struct git_io io, int complaints,
                                 const struct texts *command)
{
    struct texts words = {0};

    texts_add(&words, git->mounts ? git->tools->inner : git->tools->program, "--no-pager", "-c",
              "core.fsmonitor=false", "-c", "log.showSignature=false", "-c",
              "core.hooksPath=/dev/null", NULL);
    if (git->options)
        texts_add_all(&words, git->options);
    texts_add_all(&words, command);
    if (dup2(io.from, STDIN_FILENO) < 0 || dup2(io.to, STDOUT_FILENO) < 0 ||
        dup2(complaints, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    if (!git->mounts)
        exec_on_host(git, &words);
    (void)setpgid(0, 0);
    /* The output lands in memory. */
    if (!io.slow)
        (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){GIT_OUTPUT_MAX, GIT_OUTPUT_MAX});
    exec_confined(git, &words);
}

/* Git can be made to wait for ever, by a pipe in place of a file such as .gitignore. */
static bool ends_in_time(const struct git *git, pid_t child, bool slow)
{
    AUTO_CLOSE int process = (int)syscall(SYS_pidfd_open, child, 0);
    struct pollfd polls[] = {
        {process, POLLIN},
        {git->mounts && git->tools->interrupt ? git->tools->interrupt : -1, POLLIN}};

    (void)TEMP_FAILURE_RETRY(poll(polls, COUNT(polls), slow ? GIT_SLOW_WAIT_MS : GIT_WAIT_MS));
    if (!polls[0].revents)
        (void)kill(git->mounts ? -child : child, git->mounts ? SIGKILL : SIGQUIT);
    return polls[0].revents;
}

/* The first word that is no option. */
static const char *command_name(const struct texts *words)
{
    for (size_t i = 0; i < words->count; i++)
        if (*words->at[i] != '-' && !strchr(words->at[i], '='))
            return words->at[i];
    return "";
}

static bool report_failure(const char *name, int complaints, struct err *err)
{
    char said[GIT_COMPLAINT_MAX + 1] = "";

    (void)!pread(complaints, said, GIT_COMPLAINT_MAX, 0);
    for (char *end; (end = strchr(said, '\n'));)
        *end = end[1] ? ' ' : '\0';
    return err_set(err, ERR_CONFLICT, "see whether `git status` works there", "git %s failed: %s",
                   name, *said ? said : "it gave no reason");
}

bool git_run_words(const struct git *git, struct git_io io, const struct texts *words,
                   struct err *err)
{
    AUTO_CLOSE int input = fd_in_memory(io.input), output = fd_in_memory(reader_of_text(""));
    AUTO_CLOSE int complaints = fd_in_memory(reader_of_text(""));
    int status;

    if (!git->tools->program)
        return err_set(err, ERR_NOT_FOUND, "install the package git", "git is not on the PATH");
    io.from = io.from ?: input;
    io.to = io.to ?: output;
    (void)signal(SIGCHLD, SIG_DFL);
    const pid_t child = input < 0 || output < 0 || complaints < 0 ? -1 : fork();
    if (child == 0)
        become_git(git, io, complaints, words);
    /* Killed alone while it starts, bubblewrap leaves a child that waits for ever. Both processes
     * make the group, since either may get there first. */
    if (child > 0 && git->mounts)
        (void)setpgid(child, child);
    const bool in_time = child < 0 || ends_in_time(git, child, io.slow);
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return err_errno(err, "cannot run git");
    if (!in_time)
        return err_set(err, ERR_UNAVAILABLE, "", "git %s did not finish", command_name(words));
    if (status != 0 && !(WIFEXITED(status) && WEXITSTATUS(status) == io.allowed))
        return report_failure(command_name(words), complaints, err);
    return !io.output ||
           (lseek(output, 0, SEEK_SET) == 0 && fd_read_all(output, GIT_OUTPUT_MAX, io.output, err));
}

bool git_run(const struct git *git, struct git_io io, struct err *err, ...)
{
    AUTO(texts) words = {0};
    va_list args;

    va_start(args, err);
    for (const char *word; (word = va_arg(args, const char *));)
        texts_add(&words, word, NULL);
    va_end(args);
    return git_run_words(git, io, &words, err);
}

/* A buffer ends in NUL, so the last record does too. */
const char *git_next(struct reader *output)
{
    struct reader record;

    return reader_field(output, '\0', &record) ? (const char *)record.at : NULL;
}

bool git_is_id(struct reader text)
{
    const size_t digits = reader_span(&text, "0123456789abcdef").left;

    return !text.left && (digits == 40 || digits == 64);
}

bool git_is_ref(const char *name, const char *prefix)
{
    static const char *const barred[] = {"*..*",   "*//*",  "*/.*", "*.lock/*",
                                         "*.lock", "*[/.]", "*@{*", "*[\1- ~^:?*\\\\[\177]*"};

    for (size_t i = 0; name && i < COUNT(barred); i++)
        if (fnmatch(barred[i], name, 0) == 0)
            return false;
    return text_starts(name, prefix);
}

bool git_is_path(const char *path)
{
    struct reader rest = reader_of_text(path);

    for (struct reader name; reader_field(&rest, '/', &name);)
        if (!name.left || reader_is(name, ".") || reader_is(name, "..") ||
            reader_is_nocase(name, ".git"))
            return false;
    return *path != '\0';
}
