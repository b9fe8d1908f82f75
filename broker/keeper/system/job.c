#include "broker/keeper/system/job.h"

#include "base/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A finished job writes its own address here; pipe writes of that size are atomic. */
static int finished[2] = {-1, -1};
static struct watch watch;
static size_t running;

static void finish_job(struct watch *ready)
{
    void *address;

    if (read(ready->fd, &address, sizeof address) != sizeof address)
        return;
    struct job *job = address;
    (void)pthread_join(job->thread, NULL);
    running--;
    job->finish(job);
}

bool jobs_open(struct err *err)
{
    if (pipe2(finished, O_CLOEXEC) < 0)
        return err_errno(err, "cannot create a pipe");
    return watch_start(&watch, finished[0], EPOLLIN, finish_job, err);
}

static void *run_job(void *address)
{
    struct job *job = address;

    job->work(job);
    while (write(finished[1], &address, sizeof address) < 0 && errno == EINTR)
        continue;
    return NULL;
}

bool job_start(struct job *job, job_fn *work, job_fn *finish, struct err *err)
{
    *job = (struct job){.work = work, .finish = finish};
    errno = pthread_create(&job->thread, NULL, run_job, job);
    if (errno)
        return err_errno(err, "cannot start a thread");
    running++;
    return true;
}

size_t jobs_running(void)
{
    return running;
}
