#include "broker/policy/review/replay.h"

#include "broker/policy/review/past_request.h"

#include <stdlib.h>

struct replay {
    struct history history;
    struct tally changed;
    json_int_t requests;
};

bool replay_open(const struct template *template, struct replay **out, struct err *err)
{
    AUTO(replay) *replay = NEW(replay);

    if (!history_open(&replay->history, template, err))
        return false;
    *out = MOVE(replay);
    return true;
}

void replay_drop(struct replay **slot)
{
    if (!*slot)
        return;
    history_drop(&(*slot)->history);
    tally_drop(&(*slot)->changed);
    free(MOVE(*slot));
}

static const char *use_change(const struct past_request *request, const json_t *record,
                              const struct decision *verdict)
{
    /* Another grant's use is touched only by this template's deny rules and approvals. */
    if (!verdict->allowed)
        return request->own || text_starts(verdict->rule, "deny") ? "refused" : NULL;
    if (verdict->approval == APPROVAL_USE && !json_object_get(record, "approval"))
        return "approval";
    return NULL;
}

static const char *refusal_change(const struct past_request *request, const json_t *record,
                                  const struct decision *verdict)
{
    /* Another template's deny rule still refuses, and another grant's token still confines. */
    if (!verdict->allowed ||
        (!request->own && (text_starts(json_get_string(record, "rule"), "deny") ||
                           json_object_get(record, "lease"))))
        return NULL;
    return verdict->approval == APPROVAL_USE ? "approval" : "allowed";
}

bool replay_add(struct replay *replay, const json_t *record, struct err *err)
{
    AUTO(past_request) request = {0};

    if (!history_read(&replay->history, record, &request, err))
        return false;
    if (!request.action)
        return true;
    replay->requests++;
    struct decision verdict = history_decide(&replay->history, &request);
    const char *now = (request.allowed ? use_change : refusal_change)(&request, record, &verdict);
    return !now || tally_add(&replay->changed, request.action, record, now, err);
}

json_t *replay_result(const struct replay *replay)
{
    return json_pack("{s:I, s:o, s:I}", "requests", replay->requests, "changed",
                     tally_rows(&replay->changed), "unlisted", replay->changed.unlisted);
}
