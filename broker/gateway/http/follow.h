/* URLs that an allowed reply named, in Location or an LFS action. Each may be requested for a
 * short time, with one method and the headers supplied for it. */
#pragma once

#include "base/clock.h"
#include "broker/gateway/protocols/protocol.h"

enum {
    FOLLOW_LIFE = 5 * MINUTE_MS,
    FOLLOW_URLS_MAX = 2048,
    FOLLOW_BYTES_MAX = 4 << 20, /* past either, the oldest are forgotten */
};

/* The use whose reply is being read. */
struct follow_source {
    const char *grant, *lease;
    const json_t *origins; /* its template's `follow` */
    const char *base;      /* its URL, for relative references */
    int64_t now;
};

/* Remembers the URL if `follow` covers it, and says whether it did. */
bool follow_url(const struct follow_source *follower, const char *method, const char *url);
/* The same for an LFS action, {"href", "header"}. `verify` is the action that follows an upload, or
 * NULL. It is kept with the upload, however long that takes, so that it can be opened again. */
bool follow_action(const struct follow_source *follower, const char *method, const json_t *action,
                   const json_t *verify);
/* A borrowed {"grant", "path", "query", "headers", "verify"} for a request that was named, or NULL.
 */
json_t *follow_find(const struct client_request *request, int64_t now);
/* Forgets what was named under a lease or a grant; `key` says which. */
void follow_forget(const char *key, const char *id);
/* What is open, for the gateway that takes over after a restart of the broker. */
json_t *follow_save(void);
void follow_restore(const json_t *entries);
/* Forgets what has expired, and says whether anything is left. */
bool follow_expire(int64_t now);
