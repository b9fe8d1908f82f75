/* chit serve, status and stop. */
#include "base/file.h"
#include "base/json.h"
#include "broker/cli/admin_client.h"
#include "broker/cli/cli.h"
#include "broker/cli/launch.h"
#include "broker/cli/print.h"
#include "broker/settings/check.h"
#include "broker/settings/starter.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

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
    for (size_t i = 0; i < COUNT(keys); i++) {
        json_t *value = args_values(args, keys[i][0]);

        if (!value)
            continue;
        /* jansson refuses to write a string that is not UTF-8. */
        if (json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) == 0)
            return err_set(err, ERR_USAGE, "use a name in UTF-8", "--%s is not UTF-8", keys[i][0]);
        json_object_set(config, keys[i][1], value);
    }
    if (settings_check(config, err))
        return true;
    err->code = ERR_USAGE; /* config.json passed this check, so a flag is at fault */
    return false;
}

/* A broker that is stopping is waited for, so that a restart needs no pause in between. */
static bool await_turn(const struct settings *settings, struct err *err)
{
    json_auto_t *status = NULL;

    if (broker_status(settings, &status, err) == API_SILENT)
        return false;
    if (json_get_bool(status, "stopping")) {
        /* Commands that wait for it too are then to leave the start to this one. */
        if (starter_get(settings) != STARTER_SERVICE)
            starter_set(settings, STARTER_SERVE);
        if (!broker_await_stop(settings, err))
            return false;
    }
    return !unix_is_served(settings->admin_socket) ||
           err_set(err, ERR_CONFLICT, "use that one, or run 'chit stop' first",
                   "a broker is already running on %s", settings->admin_socket);
}

static bool run_serve(struct args *args, struct err *err)
{
    AUTO(settings) settings = {0};

    return settings_load(&settings, err) && merge_flags(settings.config, args, err) &&
           await_turn(&settings, err) && launch_in_place(&settings, err);
}

static void show_status(const struct settings *settings, const json_t *status)
{
    const char *problem = json_get_string(status, "problem");

    print_line("The %sbroker is %s%s%s", settings->kind == BROKER_SYSTEM ? "system " : "",
               json_get_bool(status, "ready") ? "ready" : "not ready", problem ? ": " : "",
               problem ? problem : ".");
    print_line("  id         %s", json_get_string(status, "broker"));
    print_line("  version    %s", json_get_string(status, "version"));
    print_line("  process    %" PRId64 ", started %s", json_get_integer(status, "pid"),
               time_from_now(json_get_string(status, "started_at")).text);
    print_line("  tasks      %" PRId64, json_get_integer(status, "tasks"));
    print_line("  leases     %" PRId64, json_get_integer(status, "leases"));
    print_line("  approvals  %" PRId64 " pending", json_get_integer(status, "approvals"));
    print_line("  records    %" PRId64, json_get_integer(status, "records"));
    if (json_get_integer(status, "log_lines_dropped"))
        print_line("  log        full or not read; lines dropped: %" PRId64,
                   json_get_integer(status, "log_lines_dropped"));
    print_usable(json_object_get(status, "usable"));
}

static bool run_status(struct args *args, struct err *err)
{
    const struct settings *settings;
    json_auto_t *status = NULL;

    if (!cli_settings(&settings, err))
        return false;
    enum api_outcome outcome = broker_status(settings, &status, err);
    if (outcome == API_ANSWERED) {
        args->status = !json_get_bool(status, "ready");
        if (args_has(args, "json"))
            return print_json(status, err);
        show_status(settings, status);
        return true;
    }
    if (outcome == API_ABSENT && settings_check_startable(settings, err))
        err_set(err, ERR_UNAVAILABLE, "run 'chit serve', or any command that needs the broker",
                "the broker is not running: nothing answers on %s", settings->admin_socket);
    if (!args_has(args, "json"))
        return false;
    status = json_pack("{s:b, s:o}", "ready", false, "problem", json_text(err->message));
    args->status = 1;
    return print_json(status, err);
}

/* A pidfd also tells of a process that has exited but that nobody has reaped. */
static bool await_exit(const struct settings *settings, pid_t pid, int process, struct err *err)
{
    struct pollfd exited = {.fd = process, .events = POLLIN};

    if (process < 0)
        return broker_await_stop(settings, err);
    if (TEMP_FAILURE_RETRY(poll(&exited, 1, STOP_WAIT_MS)) == 1)
        return true;
    err_set(err, ERR_UNAVAILABLE, "", "the broker has not stopped after %s",
            duration_format(STOP_WAIT_MS).text);
    return err_hint(err, "see its log, then end it with kill -KILL %d, which loses no record",
                    (int)pid);
}

static bool run_stop(UNUSED struct args *args, struct err *err)
{
    const struct settings *settings;
    pid_t pid;

    if (!cli_settings(&settings, err))
        return false;
    bool is_unit = starter_get(settings) == STARTER_SERVICE;
    launch_call_off(settings);
    AUTO_CLOSE int process = broker_process(settings, &pid);
    enum api_outcome outcome =
        api_call_quick(settings->admin_socket, "POST", "/v1/stop", NULL, err);
    if (outcome != API_ANSWERED && outcome != API_ABSENT)
        return false;
    bool ran = pid || outcome != API_ABSENT;
    if (ran && !await_exit(settings, pid, process, err))
        return false;
    print_message("The %sbroker %s.", settings->kind == BROKER_SYSTEM ? "system " : "",
                  ran ? "has stopped" : "is not running");
    if (ran && settings->kind == BROKER_SYSTEM)
        print_message("  hint: no command starts it again; use `sudo systemctl start chit`");
    else if (ran && is_unit)
        print_message("  hint: use `systemctl --user start chit`; a broker that another command "
                      "starts runs outside the unit, and is in its way");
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
     .details = "Open transfers get 10 s to finish. Tasks are not ended: they carry on when the "
                "broker starts again, and until then each new request waits up to 30 s. A running "
                "'chit run' does not start it; any command that needs the broker does. To end the "
                "tasks, run 'chit task end --all' first.",
     .run = run_stop},
    {0},
};
