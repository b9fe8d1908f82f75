/* chit serve, status and stop. */
#include "broker/cli/cli.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/cli/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STOP_TIMEOUT_MS = 2 * MINUTE_MS, STOP_POLL_MS = 10 };

static bool merge_flag(json_t *config, const struct args *args, const char *flag, const char *key,
                       struct err *err)
{
    const json_t *value = args_values(args, flag);
    AUTO(buf) text = {0};

    if (!value)
        return true;
    buf_add_json(&text, value);
    if (text.failed)
        return err_set(err, ERR_USAGE, "use a name in UTF-8", "--%s is not UTF-8", flag);
    return json_object_set_new(config, key, json_deep_copy(value)) == 0 || err_no_memory(err);
}

static bool merge_flags(json_t *config, const struct args *args, struct err *err)
{
    static const char *const keys[][2] = {
        {"key-file", "key_file"}, {"passphrase-file", "passphrase_file"},
        {"ca-file", "ca_file"},   {"connect-to", "connect_to"},
        {"proxy", "proxy"},       {"no-proxy", "no_proxy"},
    };
    bool key_file = args_has(args, "key-file"), passphrase_file = args_has(args, "passphrase-file");

    if (key_file && passphrase_file)
        return err_set(err, ERR_USAGE, "give one of them",
                       "--key-file and --passphrase-file exclude each other");
    if (key_file || passphrase_file)
        (void)json_object_del(config, key_file ? "passphrase_file" : "key_file");
    for (size_t i = 0; i < COUNT(keys); i++)
        if (!merge_flag(config, args, keys[i][0], keys[i][1], err))
            return false;
    if (settings_check(config, err))
        return true;
    err->code = ERR_USAGE; /* the file alone had passed */
    return false;
}

static bool run_serve(struct args *args, struct err *err)
{
    AUTO(settings) settings = {0};

    if (!settings_load(&settings, err) || !merge_flags(settings.config, args, err))
        return false;
    if (broker_is_running())
        return err_set(err, ERR_CONFLICT, "use that one, or run 'chit stop' first",
                       "a broker is already running on %s", settings.admin_socket);
    return launch_in_place(&settings, err);
}

static void show_status(const json_t *status)
{
    const char *problem = json_get_string(status, "problem");

    print_line("The broker is %s%s%s", json_get_bool(status, "ready") ? "ready" : "not ready",
               problem ? ": " : "", problem ? problem : ".");
    print_line("  id         %s", json_get_string(status, "broker"));
    print_line("  version    %s", json_get_string(status, "version"));
    print_line("  process    %" PRId64 ", started %s", json_get_integer(status, "pid"),
               time_from_now(json_get_string(status, "started_at")).text);
    print_line("  tasks      %" PRId64, json_get_integer(status, "tasks"));
    print_line("  leases     %" PRId64, json_get_integer(status, "leases"));
    print_line("  approvals  %" PRId64 " pending", json_get_integer(status, "approvals"));
    print_line("  records    %" PRId64, json_get_integer(status, "records"));
    print_usable(json_object_get(status, "usable"));
}

static bool run_status(struct args *args, struct err *err)
{
    const struct settings *settings;
    json_auto_t *status = NULL;

    if (!cli_settings(&settings, err))
        return false;
    if (api_call(settings->admin_socket, "GET", "/v1/status", NULL, &status, err)) {
        args->status = !json_get_bool(status, "ready");
        if (args_has(args, "json"))
            return print_json(status, err);
        show_status(status);
        return true;
    }
    if (err->code == ERR_UNAVAILABLE && !broker_is_running())
        err_set(err, ERR_UNAVAILABLE, "run 'chit serve', or any command that needs the broker",
                "the broker is not running: nothing answers on %s", settings->admin_socket);
    if (!args_has(args, "json"))
        return false;
    status = json_pack("{s:b, s:o}", "ready", false, "problem", json_text(err->message));
    args->status = 1;
    return print_json(status, err);
}

/* The listener's pid as this process sees it: 0 if it is in another pid namespace. */
static pid_t listener_pid(int connection)
{
    struct ucred peer = {0};
    socklen_t len = sizeof peer;

    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 ? peer.pid : 0;
}

/* A pidfd also tells of a process that has exited but that nobody has reaped. */
static bool wait_for_exit(pid_t pid, int pidfd)
{
    struct pollfd exited = {.fd = pidfd, .events = POLLIN};

    if (pidfd >= 0)
        return TEMP_FAILURE_RETRY(poll(&exited, 1, STOP_TIMEOUT_MS)) == 1;
    for (int64_t end = clock_boot() + STOP_TIMEOUT_MS; clock_boot() < end;) {
        if (pid ? kill(pid, 0) != 0 && errno == ESRCH : !broker_is_running())
            return true;
        clock_sleep(STOP_POLL_MS);
    }
    return false;
}

static bool run_stop(struct args *args, struct err *err)
{
    const struct settings *settings;
    AUTO_CLOSE int connection = -1;

    (void)args;
    if (!cli_settings(&settings, err))
        return false;
    if (!unix_connect(settings->admin_socket, &connection, err)) {
        if (errno != ENOENT && errno != ECONNREFUSED)
            return false;
        print_message("The broker is not running.");
        return true;
    }
    pid_t pid = listener_pid(connection);
    fd_drop(&connection);
    AUTO_CLOSE int pidfd = pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    if (!api_call(settings->admin_socket, "POST", "/v1/stop", NULL, NULL, err))
        return false;
    if (!wait_for_exit(pid, pidfd))
        return err_set(err, ERR_UNAVAILABLE, "see the broker's log",
                       "the broker (pid %d) has not stopped after %s", (int)pid,
                       duration_format(STOP_TIMEOUT_MS).text);
    print_message("The broker has stopped.");
    return true;
}

static const struct flag serve_flags[] = {
    {"key-file", "FILE", "unseal the vault with this key file"},
    {"passphrase-file", "FILE", "unseal the vault with the passphrase in this file"},
    {"ca-file", "FILE", "trust these certificates for upstreams, beside the system's"},
    {"connect-to", "HOST:PORT:ADDR:PORT", "reach this upstream at another address", true},
    {"proxy", "URL", "reach upstreams through this proxy"},
    {"no-proxy", "HOSTS", "reach these hosts, separated by commas, without the proxy"},
    {0},
};

const struct command broker_commands[] = {
    {.name = "serve",
     .summary = "Run the broker in the foreground",
     .details = "It logs JSON lines to standard error. Each flag overrides the setting of the same "
                "name in CHIT_HOME/config.json. With no key file or passphrase file, it uses the "
                "systemd credential chit-key, or asks for the passphrase on the terminal.",
     .flags = serve_flags,
     .run = run_serve},
    {.name = "status",
     .summary = "Say whether the broker is ready, and what is still usable",
     .details = "It never starts the broker, and exits with 0 only if the broker is ready.",
     .prints_data = true,
     .run = run_status},
    {.name = "stop",
     .summary = "Stop the broker, and wait until it has gone",
     .details = "Tasks are not ended: they carry on when the broker starts again. To end them, "
                "run 'chit task end --all' first.",
     .run = run_stop},
    {0},
};
