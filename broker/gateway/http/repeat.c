#include "broker/gateway/http/repeat.h"

#include "base/text.h"

#include <sys/param.h>

enum { UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404 };
enum { FIRST_PAUSE = 250, LONGEST_PAUSE = 2 * SECOND_MS };

/* The fresh credentials that an origin has been seen to accept, by lease and origin. */
static struct {
    json_t *keys;
    int64_t until; /* when the last of them stops being fresh */
} accepted;

struct repeat repeat_for(const json_t *action, const json_t *use, int64_t now)
{
    const char *method = json_get_string(action, "method");
    bool is_git = text_equal(json_get_string(action, "type"), protocol_git.name);

    /* PUT and DELETE are idempotent by name only: a second merge or delete gets another answer. */
    return (struct repeat){
        .only_reads = text_equal(method, "GET") || text_equal(method, "HEAD") ||
                      text_equal(method, "OPTIONS") ||
                      (is_git && text_equal(json_get_string(action, "op"), "fetch")),
        .is_git = is_git,
        .lease = json_get_string(use, "lease"),
        .origin = json_get_string(action, "origin"),
        .fresh_until = now + json_get_integer(use, "fresh_ms"),
    };
}

/* Notes a success, and says whether there has been one. */
static bool was_accepted(const struct repeat *repeat, unsigned status, int64_t now)
{
    AUTO_FREE char *key = text_format("%s %s", repeat->lease, repeat->origin);

    if (now >= accepted.until) {
        json_decref(accepted.keys);
        accepted.keys = json_object();
    }
    accepted.until = MAX(accepted.until, repeat->fresh_until);
    if (status / 100 == 2)
        (void)json_object_set_new(accepted.keys, key, json_true());
    return json_object_get(accepted.keys, key) != NULL;
}

static bool is_rate_limit(const struct reply *reply)
{
    return headers_get(&reply->headers, "Retry-After") ||
           text_equal(headers_get(&reply->headers, "X-RateLimit-Remaining"), "0");
}

int64_t repeat_pause(struct repeat *repeat, const struct reply *reply, int64_t now)
{
    if (now >= repeat->fresh_until || is_rate_limit(reply))
        return 0;
    /* Once the credential has worked, an API's 403 or 404 is most likely the true answer, and is
     * not kept waiting. Git asks for nothing that it expects to be missing. */
    bool believed = was_accepted(repeat, reply->status, now) && !repeat->is_git;
    bool hidden = reply->status == FORBIDDEN || reply->status == NOT_FOUND;
    /* Only a 401 promises that the request was not applied (RFC 9110, 15.5.2). */
    if (reply->status != UNAUTHORIZED && !(hidden && repeat->only_reads && !believed))
        return 0;
    repeat->pause = MIN(MAX(FIRST_PAUSE, 2 * repeat->pause), LONGEST_PAUSE);
    return MIN(repeat->pause, repeat->fresh_until - now);
}
