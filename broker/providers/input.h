/* Reads what `chit secret add` was given: standard input and the settings. No error quotes the
 * input. */
#pragma once

#include "base/json.h"

enum { SECRET_LINE_MAX = 16 << 10, SETTING_MAX = 2048 };

/* The input as UTF-8, from UTF-8 or UTF-16 with or without a BOM. It may not be blank. */
MUST_USE bool input_text(struct reader input, struct buf *out, struct err *err);
/* One line without its line end, as the material {"token"}. A token must be fit for a header and
 * loses the blanks around it; a password keeps them, and may hold any printable character. */
MUST_USE bool input_token(struct reader input, json_t **material, struct err *err);
MUST_USE bool input_password(struct reader input, json_t **material, struct err *err);
/* Whether this is a non-empty run of visible ASCII characters. */
bool is_visible_ascii(const char *text);

/* Fails unless every setting is in the NULL-ended list and is one short, non-empty line. */
MUST_USE bool settings_only(const json_t *settings, const char *const *keys, struct err *err);
/* Fails if the setting is missing; `what` says what to put there. */
MUST_USE bool settings_need(const json_t *settings, const char *key, const char *what,
                            struct err *err);
/* Checks the setting, if it is there, as a URL that a master secret may go to: https, or http only
 * to loopback or to one of `origins`. */
MUST_USE bool settings_url(const json_t *settings, const char *key, const json_t *origins,
                           struct err *err);
/* Checks `api_url` and removes slashes from its end. It defaults to the first origin and `path`. */
MUST_USE bool settings_api_url(json_t *settings, const json_t *origins, const char *path,
                               struct err *err);

/* A setting or a member of the material of a stored secret, or NULL. */
const char *secret_setting(const json_t *secret, const char *key);
const char *secret_material(const json_t *secret, const char *key);
