/* chit doctor. It changes nothing, and never starts the broker. */
#include "base/text.h"
#include "broker/cli/admin_client.h"
#include "broker/cli/audit_cli.h"
#include "broker/cli/print.h"
#include "broker/cli/service_key.h"
#include "broker/sandbox/bwrap.h"
#include "broker/sandbox/cgroup.h"
#include "broker/settings/installed.h"
#include "broker/settings/unseal.h"
#include "store/damage.h"
#include "store/newest.h"

#include <errno.h>
#include <linux/landlock.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/timex.h>
#include <unistd.h>

enum {
    FREE_BYTES_NEEDED = 4 << 20,
    LOCKED_BYTES_NEEDED = 64 << 10,
    STORE_AHEAD_MAX_MS = MINUTE_MS,
};

enum check_result { RESULT_OK, RESULT_WARNING, RESULT_FAILED };

/* A check says what it found in the message and, unless all is well, the fix in the hint. */
#define FOUND(result, finding, fix, ...) (err_set(finding, ERR_INTERNAL, fix, __VA_ARGS__), result)

static enum check_result check_settings(const struct settings *settings, struct err *finding)
{
    json_auto_t *upstream = NULL;

    if (!settings_upstream(settings, &upstream, finding))
        return RESULT_FAILED;
    return FOUND(RESULT_OK, finding, "", "commands use %s", settings->name);
}

static enum check_result check_programs(struct err *finding)
{
    static const char *const names[] = {"chit-keeper", "chit-gateway", "chit-shim"};

    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = NULL;
        if (!settings_find_program(names[i], &path, finding))
            return RESULT_FAILED;
    }
    return FOUND(RESULT_OK, finding, "", "the keeper, the gateway and the shim are installed");
}

static enum check_result check_bubblewrap(struct err *finding)
{
    AUTO_FREE char *bwrap = NULL;
    unsigned version;

    if (!bwrap_find(NULL, &bwrap, finding) || !bwrap_version(bwrap, &version, finding))
        return RESULT_FAILED;
    if (version < BWRAP_OLDEST)
        return FOUND(RESULT_FAILED, finding, "upgrade bubblewrap",
                     "%s is 0.%u, and chit run needs 0.%d", bwrap, version, BWRAP_OLDEST);
    if (version < BWRAP_WITH_OVERLAY)
        return FOUND(RESULT_WARNING, finding, "upgrade bubblewrap if you want --overlay",
                     "%s is 0.%u, and --overlay needs 0.%d", bwrap, version, BWRAP_WITH_OVERLAY);
    return FOUND(RESULT_OK, finding, "", "%s is %u.%u", bwrap, version / 100, version % 100);
}

static enum check_result check_namespaces(struct err *finding)
{
    AUTO_FREE char *bwrap = NULL;

    if (!bwrap_find(NULL, &bwrap, finding))
        return FOUND(RESULT_WARNING, finding, finding->hint, "not tried, for want of bubblewrap");
    if (!bwrap_probe(bwrap, finding))
        return RESULT_FAILED;
    return FOUND(RESULT_OK, finding, "", "a trial sandbox starts");
}

static bool can_limit(enum controller controller, bool asked, struct err *finding)
{
    static const int64_t amounts[] = {
        [CONTROLLER_MEMORY] = 1 << 30, [CONTROLLER_CPU] = 1000, [CONTROLLER_PIDS] = 16};
    struct cgroup_limit limits[CONTROLLER_COUNT] = {0};
    AUTO(cgroup) cgroup = {0};

    limits[controller] = (struct cgroup_limit){amounts[controller], asked};
    cgroup_open(limits, &cgroup);
    return cgroup_holds(&cgroup, controller, finding);
}

static enum check_result check_process_limit(struct err *finding)
{
    if (getuid() != 0)
        return FOUND(RESULT_OK, finding, "", "RLIMIT_NPROC holds for this user");
    if (!can_limit(CONTROLLER_PIDS, false, finding))
        return RESULT_WARNING;
    return FOUND(RESULT_OK, finding, "", "root's sandboxes get a pids cgroup");
}

static enum check_result check_memory_limit(struct err *finding)
{
    if (can_limit(CONTROLLER_MEMORY, false, finding))
        return FOUND(RESULT_OK, finding, "", "a cgroup limits each sandbox's total");
    if (!can_limit(CONTROLLER_MEMORY, true, finding))
        return RESULT_WARNING;
    return FOUND(
        RESULT_OK, finding, "",
        "with --memory, a systemd scope limits the total; the default is for each process");
}

static enum check_result check_cpu_limit(struct err *finding)
{
    if (!can_limit(CONTROLLER_CPU, true, finding))
        return RESULT_WARNING;
    return FOUND(RESULT_OK, finding, "", "--cpus gets a cgroup");
}

static enum check_result check_landlock(struct err *finding)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 1)
        return FOUND(RESULT_WARNING, finding, "use Linux 5.13 or newer, with landlock in lsm=",
                     "this kernel has none, so gateways are confined by seccomp alone");
    return FOUND(RESULT_OK, finding, "", "version %ld confines the gateways", version);
}

/* A missing path passes: other checks report those that must exist. */
static bool is_closed(const char *path, mode_t forbidden, struct err *finding)
{
    struct stat info;

    if (!path || stat(path, &info) < 0 || !(info.st_mode & forbidden))
        return true;
    err_set(finding, ERR_FORBIDDEN, "", "%s has mode %04o, which is open to other users", path,
            info.st_mode & ALLPERMS);
    return err_hint(finding, "chmod %04o %s", info.st_mode & ALLPERMS & ~forbidden, path);
}

static enum check_result check_permissions(const struct settings *settings, struct err *finding)
{
    const mode_t others = S_IRWXG | S_IRWXO;
    struct statvfs mount;

    if (!is_closed(settings->home, others, finding) ||
        !is_closed(settings->state_dir, others, finding) ||
        !is_closed(settings->runtime_dir, S_IWGRP | S_IWOTH, finding) ||
        !is_closed(json_get_string(settings->config, "key_file"), others, finding) ||
        !is_closed(json_get_string(settings->config, "passphrase_file"), others, finding))
        return RESULT_FAILED;
    if (statvfs(settings->runtime_dir, &mount) == 0 && (mount.f_flag & ST_NOEXEC))
        return FOUND(RESULT_WARNING, finding,
                     "set CHIT_RUNTIME_DIR to another file system; chit run works as it is",
                     "%s is mounted noexec, so a container cannot run a task's chit-shim",
                     settings->runtime_dir);
    return FOUND(RESULT_OK, finding, "", "the state and its key are closed to other users");
}

static enum check_result check_locked_memory(struct err *finding)
{
    /* Not mlock, which sanitizers replace with nothing. */
    void *pages = mmap(NULL, LOCKED_BYTES_NEEDED, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);

    if (pages == MAP_FAILED)
        return FOUND(RESULT_FAILED, finding, "raise `ulimit -l`, or LimitMEMLOCK= in the unit",
                     "cannot lock %d KiB, so the vault key could reach swap",
                     LOCKED_BYTES_NEEDED >> 10);
    (void)munmap(pages, LOCKED_BYTES_NEEDED);
    return FOUND(RESULT_OK, finding, "", "the vault key can be kept out of swap");
}

static enum check_result check_clock(const struct settings *settings, struct err *finding)
{
    static const char fix[] = "set the time and keep it set: timedatectl set-ntp true";
    struct timex reading = {0};
    struct stat store;

    if (stat(settings->database, &store) == 0 &&
        store.st_mtime * SECOND_MS > clock_wall() + STORE_AHEAD_MAX_MS)
        return FOUND(RESULT_FAILED, finding, fix, "it is %s, but the store was written at %s",
                     time_format(clock_wall()).text, time_format(store.st_mtime * SECOND_MS).text);
    if (adjtimex(&reading) == TIME_ERROR)
        return FOUND(RESULT_WARNING, finding, fix,
                     "it is not synchronised; records carry its time, and clouds check it");
    return FOUND(RESULT_OK, finding, "", "it is %s", time_format(clock_wall()).text);
}

static enum check_result check_store(const struct settings *settings, struct err *finding)
{
    const char *path = settings->database;

    if (settings->kind != BROKER_OWN && access(path, R_OK) < 0)
        return FOUND(RESULT_WARNING, finding, "run chit doctor as the broker's user or as root",
                     "not checked, since only its owner may read it");
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return FOUND(RESULT_WARNING, finding, "chit init", "there is none to check");
    /* Damage inside a record leaves its page in good form, so only the chain shows it. */
    if (store_check(path, finding) && audit_verify_database(path, finding))
        return FOUND(RESULT_OK, finding, "",
                     "every page of %s is sound, and the records in it verify", path);
    if (finding->code != ERR_DAMAGED)
        return RESULT_FAILED;
    struct err behind;
    if (!cli_check_not_behind(settings, &behind) && text_equal(behind.hint, BEHIND_HINT))
        *finding = behind;
    else if (store_can_salvage(path))
        err_hint(finding,
                 "run `chit stop`, then `chit salvage`: it saves all that can be read, says "
                 "what is lost, and keeps the damaged file");
    else
        err_hint(finding, BEYOND_SALVAGE_HINT);
    return RESULT_FAILED;
}

static enum check_result check_stopped_service(struct err *finding)
{
    if (geteuid() == 0 && access(SYSTEM_CREDENTIAL, F_OK) < 0 && errno == ENOENT)
        return FOUND(RESULT_FAILED, finding, "chit key enroll, then systemctl restart chit",
                     "the system broker is not running, and its key %s is gone", SYSTEM_CREDENTIAL);
    return FOUND(RESULT_FAILED, finding,
                 "start it with `sudo systemctl start chit`; if that fails, "
                 "`sudo journalctl -u chit` says why",
                 "the system broker is not running");
}

static enum check_result check_disk(const struct settings *settings, struct err *finding)
{
    const char *const paths[] = {settings->state_dir, settings->runtime_dir};
    struct statvfs disk;

    for (size_t i = 0; i < COUNT(paths); i++)
        if (statvfs(paths[i], &disk) == 0 && disk.f_blocks &&
            disk.f_bavail * disk.f_frsize < FREE_BYTES_NEEDED)
            return FOUND(
                RESULT_WARNING, finding,
                "free some room, or move old records to another disk: chit audit archive FILE",
                "%s has only %llu KiB free, and a broker that cannot record refuses requests",
                paths[i], (unsigned long long)(disk.f_bavail * disk.f_frsize >> 10));
    return FOUND(RESULT_OK, finding, "", "there is room for more records");
}

static enum check_result check_stopped_broker(const struct settings *settings, struct err *finding)
{
    enum slot_kind kind;
    AUTO_FREE char *key = settings_unseal_file(settings, &kind);

    if (settings->kind == BROKER_SYSTEM && settings_systemd_runs())
        return check_stopped_service(finding);
    if (!settings_check_startable(settings, finding))
        return RESULT_FAILED;
    if (access(settings->database, F_OK) < 0 && errno == ENOENT)
        return FOUND(RESULT_FAILED, finding, "chit init", "there is no store in %s",
                     settings->home);
    if (key && access(key, R_OK) < 0)
        return FOUND(RESULT_FAILED, finding, "put the file back, or correct config.json",
                     "it is not running, and cannot read %s to unseal", key);
    return FOUND(RESULT_WARNING, finding, "chit serve, or let the next command start it",
                 "it is not running");
}

static enum check_result check_broker(const struct settings *settings, struct err *finding)
{
    json_auto_t *status = NULL;
    enum api_outcome outcome = broker_status(settings, &status, finding);

    if (outcome != API_ANSWERED)
        return outcome == API_ABSENT ? check_stopped_broker(settings, finding) : RESULT_FAILED;
    const char *problem = json_get_string(status, "problem");
    const char *version = json_get_string(status, "version");
    if (!json_get_bool(status, "ready"))
        return FOUND(RESULT_FAILED, finding, "see chit status and the broker's log",
                     "it is not ready: %s", problem ? problem : "it gives no reason");
    if (!text_equal(version, CHIT_VERSION))
        return FOUND(RESULT_WARNING, finding, "restart it: chit stop",
                     "it is version %s, and this program is " CHIT_VERSION,
                     version ? version : "unknown");
    return FOUND(RESULT_OK, finding, "", "it is ready");
}

static void add_finding(struct args *args, json_t *findings, const char *check,
                        enum check_result result, const struct err *finding)
{
    static const char *const names[] = {"ok", "warning", "failed"};

    args->status |= result == RESULT_FAILED;
    if (!args_has(args, "json")) {
        print_line("%-8s %s: %s", names[result], check, finding->message);
        if (result != RESULT_OK)
            print_line("         fix: %s", finding->hint);
    }
    json_array_append_new(findings,
                          json_pack("{s:s, s:s, s:o, s:o?}", "check", check, "result",
                                    names[result], "finding", json_text(finding->message), "fix",
                                    result == RESULT_OK ? NULL : json_text(finding->hint)));
}

static bool run_doctor(struct args *args, struct err *err)
{
    static const struct {
        const char *name;
        enum check_result (*of_host)(struct err *finding);
        enum check_result (*of_broker)(const struct settings *settings, struct err *finding);
    } checks[] = {
        {"settings", .of_broker = check_settings},
        {"programs", check_programs},
        {"bubblewrap", check_bubblewrap},
        {"user namespaces", check_namespaces},
        {"process limit", check_process_limit},
        {"memory limit", check_memory_limit},
        {"CPU limit", check_cpu_limit},
        {"Landlock", check_landlock},
        {"permissions", .of_broker = check_permissions},
        {"locked memory", check_locked_memory},
        {"clock", .of_broker = check_clock},
        {"store", .of_broker = check_store},
        {"disk", .of_broker = check_disk},
        {"broker", .of_broker = check_broker},
    };
    json_auto_t *findings = json_array();
    const struct settings *settings = NULL;
    struct err finding;

    if (!cli_settings(&settings, &finding))
        add_finding(args, findings, "settings", RESULT_FAILED, &finding);
    for (size_t i = 0; i < COUNT(checks); i++) {
        if (checks[i].of_host)
            add_finding(args, findings, checks[i].name, checks[i].of_host(&finding), &finding);
        else if (settings)
            add_finding(args, findings, checks[i].name, checks[i].of_broker(settings, &finding),
                        &finding);
    }
    return !args_has(args, "json") || print_json(findings, err);
}

const struct command doctor_commands[] = {
    {
        .name = "doctor",
        .summary = "Check this host, and say how to fix what is wrong",
        .details =
            "It checks the settings, bubblewrap, user namespaces, cgroups, permissions, locked "
            "memory, the clock, every page of the store, and the broker. It changes nothing. "
            "The exit status is 1 if a check fails; a warning does not count.",
        .prints_data = true,
        .run = run_doctor,
    },
    {0},
};
