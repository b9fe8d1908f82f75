#include "broker/cli/pushes.h"

#include "base/api.h"
#include "base/json.h"
#include "base/text.h"

enum { REFS_NAMED_MAX = 5 };

bool pushes_of_task(const struct settings *settings, const json_t *task, json_t **out,
                    struct err *err)
{
    const json_t *uses = json_object_get(task, "uses");

    if (json_is_integer(uses) && !json_integer_value(uses)) {
        *out = json_array();
        return true;
    }
    AUTO_FREE char *target = text_format("/v1/tasks/%s/pushes", json_get_string(task, "id"));
    return api_call_quick(settings->admin_socket, "GET", target, out, err) == API_ANSWERED;
}

static const char *without(const char *text, const char *prefix)
{
    return text_starts(text, prefix) ? text + strlen(prefix) : text;
}

/* By repository, and then by ref, the last update. */
static json_t *latest_updates(const json_t *pushes)
{
    json_t *places = json_object();

    JSON_EACH (i, push, pushes) {
        AUTO_FREE char *place =
            text_format("%s/%s", without(json_get_string(push, "origin") ?: "", "https://"),
                        json_get_string(push, "repo") ?: "");

        if (!json_object_get(places, place))
            json_object_set_new(places, place, json_object());
        json_object_set(json_object_get(places, place), json_get_string(push, "ref"), push);
    }
    return places;
}

void pushes_describe(const json_t *pushes, struct buf *out)
{
    json_auto_t *places = latest_updates(pushes);
    const char *separator = "";

    JSON_EACH_MEMBER (place, refs, places) {
        size_t named = 0;

        JSON_EACH_MEMBER (ref, push, refs) {
            if (named++ >= REFS_NAMED_MAX)
                continue;
            buf_printf(out, "%s%s (%.7s%s)", separator, without(ref, "refs/heads/"),
                       json_get_bool(push, "deleted") ? "deleted" : json_get_string(push, "new"),
                       json_get_bool(push, "confirmed") ? "" : ", not confirmed");
            separator = ", ";
        }
        if (named > REFS_NAMED_MAX)
            buf_printf(out, " and %zu more", named - REFS_NAMED_MAX);
        buf_printf(out, " to %s", place);
        separator = "; ";
    }
}
