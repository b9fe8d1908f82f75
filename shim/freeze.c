#include "shim/freeze.h"

#include "base/clock.h"
#include "base/file.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

enum {
    STAT_MAX = 4096,
    LOOK_MS = 5,
    QUIET_MS = 100,          /* a job that has slept this long is not going to stop itself */
    PATIENCE_MS = SECOND_MS, /* for a job to act, and again for all processes to stop */
    AGAIN_MS = 100,
};

struct process_state {
    pid_t pid, group;
    bool stopped, busy, ended;
};

struct process_list {
    ARRAY(struct process_state) all;
};

/* The file has "PID (NAME) STATE PARENT GROUP ...", and a name may hold anything. */
static struct process_state examine(pid_t pid)
{
    AUTO_FREE char *path = text_format("/proc/%d/stat", pid);
    AUTO(buf) text = {0};
    uint64_t parent, group;
    uint8_t state;

    const char *name_end =
        file_read(path, STAT_MAX, &text, IGNORE_ERR) ? strrchr(buf_text(&text), ')') : NULL;
    struct reader in = reader_of_text(name_end ?: "");
    if (!reader_skip(&in, ") ") || !reader_byte(&in, &state) || !reader_skip(&in, " ") ||
        !reader_number(&in, 10, INT_MAX, &parent) || !reader_skip(&in, " ") ||
        !reader_number(&in, 10, INT_MAX, &group))
        return (struct process_state){pid, .ended = true};
    return (struct process_state){pid, (pid_t)group, .stopped = state == 'T',
                                  .busy = state == 'R' || state == 'D', .ended = state == 'Z'};
}

static void process_list_drop(struct process_list *list)
{
    free(MOVE(list->all.at));
}

/* By rising pid, which as a rule puts a parent before its children. */
static struct process_list list_processes(void)
{
    struct process_list list = {0};
    DIR *proc = opendir("/proc");
    uint64_t pid;

    if (!proc)
        return list;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        struct reader name = reader_of_text(entry->d_name);

        if (reader_number(&name, 10, INT_MAX, &pid) && pid > 1)
            ARRAY_ADD(&list.all, examine((pid_t)pid));
    }
    (void)closedir(proc);
    return list;
}

/* A program that is frozen in its handler of SIGTSTP would stop itself just after `fg`. */
static void let_job_act(pid_t job)
{
    const int64_t end = clock_boot() + PATIENCE_MS;

    for (int64_t busy_at = clock_boot(); clock_boot() < end; clock_sleep(LOOK_MS)) {
        AUTO(process_list) list = list_processes();
        bool all_stopped = true;

        for (size_t i = 0; i < list.all.count; i++) {
            const struct process_state *process = &list.all.at[i];

            if (process->group != job)
                continue;
            all_stopped &= process->stopped || process->ended;
            busy_at = process->busy ? clock_boot() : busy_at;
        }
        if (all_stopped || clock_boot() >= busy_at + QUIET_MS)
            return;
    }
}

static void stop_and_wait(pid_t pid, int64_t end)
{
    (void)kill(pid, SIGSTOP);
    while (examine(pid).busy && clock_boot() < end)
        clock_sleep(1);
}

/* A process can have a timer send it SIGCONT, so stopping it once is not enough. */
static void stop_all(struct timer *again)
{
    (void)kill(-1, SIGSTOP);
    timer_after(again, AGAIN_MS, stop_all);
}

static bool was_stopped(const struct process_list *before, pid_t pid)
{
    for (size_t i = 0; i < before->all.count; i++)
        if (before->all.at[i].pid == pid)
            return before->all.at[i].stopped;
    return false;
}

/* Parents stop first and resume last, so that a shell never sees its job stopped. */
void freeze_sandbox(struct freeze *freeze, pid_t job, pid_t command)
{
    if (getpid() != 1)
        return;
    if (job)
        let_job_act(job);
    AUTO(process_list) before = list_processes();
    const int64_t end = clock_boot() + PATIENCE_MS;
    for (size_t i = 0; i < before.all.count; i++)
        stop_and_wait(before.all.at[i].pid, end);
    stop_all(&freeze->again);

    /* Some may have been started in the meantime. */
    AUTO(process_list) after = list_processes();
    for (size_t i = 0; i < after.all.count; i++) {
        const struct process_state *process = &after.all.at[i];

        if (process->group == job || process->pid == command || !was_stopped(&before, process->pid))
            ARRAY_ADD(&freeze->to_resume, process->pid);
    }
    freeze->holds = true;
}

void freeze_release(struct freeze *freeze)
{
    timer_stop(&freeze->again);
    while (freeze->to_resume.count)
        (void)kill(freeze->to_resume.at[--freeze->to_resume.count], SIGCONT);
    free(MOVE(freeze->to_resume.at));
    freeze->holds = false;
}
