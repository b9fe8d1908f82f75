#include "broker/record/builder.h"

#include "base/json.h"
#include "broker/record/lease_id.h"

enum { USUAL_SIZE = 480 };

struct record_draft record_draft_new(enum event event, const struct about *about)
{
    struct record_draft draft = {0};

    (void)buf_reserve(&draft.out, USUAL_SIZE);
    json_put_string(&draft.out, "event", event_name(event));
    if (!about)
        return draft;
    draft.task = xstrdup(about->task);
    draft.lease = about->lease;
    json_put_string(&draft.out, "task", about->task);
    if (about->user)
        json_put_integer(&draft.out, "uid", about->uid);
    json_put_string(&draft.out, "user", about->user);
    json_put_string(&draft.out, "grant", about->grant);
    json_put_string(&draft.out, "template", about->template);
    json_put_string(&draft.out, "secret", about->secret);
    if (about->lease)
        json_put_string(&draft.out, "lease", lease_id_format(about->lease).text);
    return draft;
}

struct record_draft record_draft_from_json(const json_t *fields)
{
    struct record_draft draft = {.task = xstrdup(json_get_string(fields, "task")),
                                 .lease = lease_id_parse(json_get_string(fields, "lease"))};

    json_put_members(&draft.out, fields);
    return draft;
}

void record_draft_drop(struct record_draft *draft)
{
    buf_drop(&draft->out);
    free(draft->task);
    *draft = (struct record_draft){0};
}
