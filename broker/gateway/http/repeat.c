#include "broker/gateway/http/repeat.h"

#include "base/text.h"
#include "broker/gateway/http/reply.h"

#include <sys/param.h>

enum { UNAUTHORIZED = 401, FORBIDDEN = 403, NOT_FOUND = 404 };
enum { FIRST_PAUSE = 250, LONGEST_PAUSE = 2 * SECOND_MS };

/* The fresh credentials that an origin has been seen to accept. */
static struct {
    ARRAY(char *) keys; /* "LEASE ORIGIN" */
    int64_t until;      /* when the last of them stops being fresh */
} accepted;

/* Notes a success, and says whether there has been one. */
static bool was_accepted(const struct repeat *repeat, unsigned status, int64_t now)
{
    AUTO_FREE char *key = text_format("%s %s", repeat->permit->lease, repeat->request->origin.data);

    while (now >= accepted.until && accepted.keys.count)
        free(accepted.keys.at[--accepted.keys.count]);
    accepted.until = MAX(accepted.until, repeat->fresh_until);
    for (size_t i = 0; i < accepted.keys.count; i++)
        if (text_equal(accepted.keys.at[i], key))
            return true;
    if (status / 100 == 2)
        ARRAY_ADD(&accepted.keys, MOVE(key));
    return status / 100 == 2;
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
     * not kept waiting. */
    bool believed = was_accepted(repeat, reply->status, now) && !repeat->protocol->expects_success;
    bool hidden = reply->status == FORBIDDEN || reply->status == NOT_FOUND;
    /* Only a 401 promises that the request was not applied (RFC 9110, 15.5.2). */
    if (reply->status != UNAUTHORIZED && !(hidden && repeat->request->only_reads && !believed))
        return 0;
    repeat->pause = MIN(MAX(FIRST_PAUSE, 2 * repeat->pause), LONGEST_PAUSE);
    return MIN(repeat->pause, repeat->fresh_until - now);
}
