#include "broker/sandbox/run_limits.h"

#include "base/text.h"

#include <signal.h>
#include <unistd.h>

enum {
    CPU = 1000,
    CPUS_MIN = CPU / 100, /* the kernel's least quota */
    CPUS_MAX = 4096 * CPU,
    STATUS_KILLED = 128 + SIGKILL,
};

bool cpus_parse(const char *text, int64_t *thousandths, struct err *err)
{
    struct reader rest = reader_of_text(text);
    uint64_t whole = 0;

    if (text_equal(text, "none")) {
        *thousandths = 0;
        return true;
    }
    int64_t amount = reader_number(&rest, 10, CPUS_MAX, &whole) ? (int64_t)whole * CPU : 0;
    if (rest.left > 1 && reader_skip(&rest, ".")) {
        const struct reader digits = reader_span(&rest, "0123456789");
        int64_t worth = CPU;

        for (size_t i = 0; i < digits.left; i++) {
            worth /= 10;
            amount += (digits.at[i] - '0') * worth;
        }
    }
    if (rest.left || amount < CPUS_MIN || amount > CPUS_MAX)
        return err_set(err, ERR_USAGE, "write a number from 0.01 to 4096, such as 1.5, or none",
                       "'%.64s' is not a CPU limit", text);
    *thousandths = amount;
    return true;
}

static void warn_unless_held(const struct cgroup *cgroup, enum controller controller,
                             const char *consequence)
{
    struct err warning;

    if (cgroup_holds(cgroup, controller, &warning))
        return;
    err_prefix(&warning, "warning: %s", consequence);
    (void)err_report(&warning);
}

bool limits_apply(const struct sandbox_options *options, struct cgroup *out, struct err *err)
{
    /* The kernel exempts root from RLIMIT_NPROC, which limits other users' processes. */
    const int64_t processes = getuid() == 0 ? options->processes : 0;
    const struct cgroup_limit limits[] = {
        [CONTROLLER_MEMORY] = {options->memory, options->asks_memory_limit},
        [CONTROLLER_CPU] = {options->cpus, true},
        [CONTROLLER_PIDS] = {processes, options->needs_process_limit},
    };

    cgroup_open(limits, out);
    if (processes && options->needs_process_limit && !cgroup_holds(out, CONTROLLER_PIDS, err))
        return false;
    if (options->memory && options->asks_memory_limit)
        warn_unless_held(out, CONTROLLER_MEMORY, "--memory holds only for each process");
    if (options->cpus)
        warn_unless_held(out, CONTROLLER_CPU, "--cpus has no effect");
    return true;
}

const char *limits_describe_kills(const struct sandbox_outcome *outcome)
{
    if (outcome->status == STATUS_KILLED)
        return "the command was killed, since the sandbox ran out of memory; --memory gives more";
    return "a process was killed, since the sandbox ran out of memory; --memory gives more";
}
