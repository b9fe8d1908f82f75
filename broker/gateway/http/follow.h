/* URLs that an allowed reply named, in Location or in its body. Each may be requested for a short
 * time, with one method and the headers supplied for it. */
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "base/list.h"
#include "broker/gateway/http/client_request.h"

enum {
    FOLLOW_LIFE = 5 * MINUTE_MS,
    FOLLOW_URLS_MAX = 2048,
    FOLLOW_BYTES_MAX = 4 << 20, /* past either, the oldest are forgotten */
};

/* The use whose reply is being read. */
struct follow_source {
    const struct permit *permit;
    const char *base; /* its URL, for relative references */
    int64_t now;
};

/* As the reply has it. */
struct named_url {
    const char *href; /* NULL if there is none */
    struct headers headers;
};

struct followed_url {
    const char *grant, *lease;
    int64_t until;
    const char *method, *origin, *path, *query;
    struct headers headers;
    struct named_url next; /* opened for a POST by this one's success, however long that takes */

    /* For follow.c. */
    struct list node;
    struct arena arena;
    size_t users, bytes;
    char key[];
};

/* Opens the URL if the permit's `follow` covers it, and says whether it did. `next` may be NULL. */
bool follow_open(const struct follow_source *source, const char *method,
                 const struct named_url *url, const struct named_url *next);
/* NULL unless the request was named. The entry stays as it is until it is released. */
struct followed_url *follow_find(const struct client_request *request, int64_t now);
void follow_release(struct followed_url *url);
/* Forgets what was named under a lease or, if that is NULL, a grant. */
void follow_forget(const char *lease, const char *grant);
/* Forgets what has expired, and says whether anything is left. */
bool follow_expire(int64_t now);

/* From an object with "href" and "header". It borrows `href`; the caller drops the headers. */
struct named_url named_url_of(const json_t *object);

/* All open URLs as JSON, to hand them from one gateway to the next. The keeper stores it in the
 * task's row, so later builds must be able to read it. follow_restore accepts NULL. */
void follow_save(struct buf *out);
void follow_restore(const char *saved);
