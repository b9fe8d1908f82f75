#include "base/log.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"

#include <stdio.h>

static log_sink *sink;

void log_redirect(log_sink *to)
{
    sink = to;
}

char *log_format(enum log_level level, const char *event, json_t *fields)
{
    static const char *const names[] = {"info", "warning", "error"};
    json_auto_t *owned = fields;
    json_auto_t *line = json_pack("{s:o, s:s, s:s}", "time", json_time(clock_wall()), "level",
                                  names[level], "event", event);

    (void)json_object_update_missing(line, owned);
    /* ASCII only, so that an agent's text can neither start a line nor steer a terminal. */
    AUTO_FREE char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    /* jansson refuses a string that was made unchecked and is not UTF-8. */
    return text ? text_format("%s\n", text) : text_format("{\"event\":\"%s\"}\n", event);
}

void log_event(enum log_level level, const char *event, json_t *fields)
{
    AUTO_FREE char *line = log_format(level, event, fields);

    if (sink)
        sink(reader_of_text(line));
    else
        (void)fputs(line, stderr);
}

void log_error(const char *event, const struct err *err)
{
    log_event(LOG_LEVEL_ERROR, event,
              json_pack("{s:s, s:o, s:o}", "code", err_name(err->code), "message",
                        json_text(err->message), "hint", json_text(err->hint)));
}
