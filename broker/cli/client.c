/* The commands' way to the admin API. */
#include "broker/cli/cli.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/cli/launch.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

bool cli_settings(const struct settings **out, struct err *err)
{
    static struct settings settings;

    if (!settings.home && !settings_load(&settings, err))
        return false;
    *out = &settings;
    return true;
}

/* 0 if a broker answers, else the cause as an errno. */
static int probe(const struct settings *settings)
{
    AUTO_CLOSE int fd = -1;
    struct err ignored;

    return unix_connect(settings->admin_socket, &fd, &ignored) ? 0 : errno;
}

bool broker_is_running(void)
{
    const struct settings *settings;
    struct err ignored;

    return cli_settings(&settings, &ignored) && probe(settings) == 0;
}

bool check_name(const char *text, const char *what, struct err *err)
{
    return text_is_name(text) ||
           err_set(err, ERR_USAGE, NAME_HINT, "'%.64s' cannot be %s", text, what);
}

static bool check_target(const char *target, struct err *err)
{
    for (const unsigned char *c = (const unsigned char *)target; *c; c++)
        if (*c <= ' ' || *c >= 0x7F)
            return err_set(err, ERR_USAGE, NAME_HINT,
                           "a name or an id has a space or a special character");
    return true;
}

bool broker_send(const char *method, const char *target, const json_t *body,
                 struct api_reply *reply, struct err *err)
{
    const struct settings *settings;

    if (!check_target(target, err) || !cli_settings(&settings, err))
        return false;
    /* Asked first, because a request that broke off may have taken effect and is never repeated. */
    int cause = probe(settings);
    if ((cause == ENOENT || cause == ECONNREFUSED) && !launch_detached(settings, err))
        return false;
    return api_send(settings->admin_socket, method, target, body, reply, err);
}

bool broker_call(const char *method, const json_t *body, json_t **out, struct err *err,
                 const char *target_fmt, ...)
{
    AUTO(api_reply) reply = {0};
    char *formatted = NULL;
    va_list args;

    va_start(args, target_fmt);
    int len = vasprintf(&formatted, target_fmt, args);
    va_end(args);
    if (len < 0)
        return err_no_memory(err);
    AUTO_FREE char *target = formatted;
    if (!broker_send(method, target, body, &reply, err))
        return false;
    return !out || json_parse(reader_of_text(reply.body.len ? reply.body.data : "{}"), out, err);
}
