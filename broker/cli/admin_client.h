/* The commands' way to the admin API. */
#pragma once

#include "base/api.h"
#include "base/clock.h"
#include "broker/settings/settings.h"

/* Loaded at the first call, and kept. */
MUST_USE bool cli_settings(const struct settings **out, struct err *err);

/* Longer than a drain, with its last commit. */
enum { STOP_WAIT_MS = 30 * SECOND_MS };

/* Whether a broker listens on the admin socket. It never starts one. */
bool broker_is_running(void);
/* Never starts a broker, and gives up as api_call_quick does. */
MUST_USE enum api_outcome broker_status(const struct settings *settings, json_t **out,
                                        struct err *err);
/* Returns once no broker is stopping: it has gone, or the next one runs. */
MUST_USE bool broker_await_stop(const struct settings *settings, struct err *err);
/* A descriptor that becomes readable when the broker's process has gone, or -1. *pid is 0 if the
 * process cannot be seen from here. */
int broker_process(const struct settings *settings, pid_t *pid);
/* Calls the admin API, starting the broker if none runs and it can be unsealed. The target may
 * hold only numbers, and names that have passed check_name. */
PRINTF(5, 6)
MUST_USE bool broker_call(const char *method, const json_t *body, json_t **out, struct err *err,
                          const char *target_fmt, ...);
/* As broker_call, for a reply that is not one JSON value. */
MUST_USE bool broker_send(const char *method, const char *target, const json_t *body,
                          struct api_reply *reply, struct err *err);

/* Refuses an operand that cannot be an id or a name, so that it may stand in a target. */
MUST_USE bool check_name(const char *text, const char *what, struct err *err);
