#include "broker/keeper/channel/result.h"

#include "broker/wire/channel.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

enum {
    RESULT_ERROR_MAX = 512,
    STATUS_MAX = 999,
    ESCAPED_BYTE_SIZE = 3, /* see json_bytes */
    TRIM_ABOVE_REFS = 10000,
};

void use_open(struct use *use, const struct ask *ask, const struct lease *lease)
{
    const json_t *action = json_object_get(ask->message, "action");
    json_t *refs = json_object_get(action, "refs");

    *use = (struct use){.link = ask->link,
                        .grant = ask->grant,
                        .seq = audit_last_seq(ask->task->keeper->store),
                        .lease = lease->number,
                        .started = clock_boot(),
                        .refs = json_array_size(refs) ? json_incref(refs) : NULL,
                        .websocket = json_get_bool(action, "upgrade"),
                        .renewable = lease->automatic};
    list_append(&ask->link->uses, &use->node);
    ask->link->use_count++;
    grant_count_use(ask->grant, 1);
}

struct use *use_find(const struct link *link, int64_t seq)
{
    LIST_EACH (use, &link->uses, use, node)
        if (use->seq == seq)
            return seq <= journal_status()->durable_seq ? use : NULL;
    return NULL;
}

static void use_free(struct use *use)
{
    bool large = json_array_size(use->refs) > TRIM_ABOVE_REFS;

    revocation_release(&use->hold);
    list_remove(&use->node);
    use->link->use_count--;
    json_decref(use->refs);
    free(use);
    if (large)
        (void)malloc_trim(0);
}

void use_undo(struct use *use)
{
    grant_count_use(use->grant, -1);
    use_free(use);
}

static json_t *verdict_of(const json_t *command, char verdict, const json_t *reason)
{
    size_t len = verdict == REF_DECLINED ? json_string_length(reason) : 0;

    return json_pack("{s:O, s:s, s:s*}", "ref", json_object_get(command, "ref"), "verdict",
                     verdict == REF_ACCEPTED   ? "accepted"
                     : verdict == REF_DECLINED ? "declined"
                                               : "unknown",
                     "reason",
                     len && len <= (size_t)ESCAPED_BYTE_SIZE * PUSH_REASON_MAX
                         ? json_string_value(reason)
                         : NULL);
}

/* The names are those of the `use` record; a gateway only says what became of each. */
static json_t *ref_verdicts(const struct use *use, const json_t *push)
{
    const char *verdicts = json_get_string(push, "verdicts");
    bool fits = verdicts && strlen(verdicts) == json_array_size(use->refs);
    json_t *list = use->refs ? json_array() : NULL;
    size_t declined = 0;

    for (size_t i = 0; i < json_array_size(use->refs); i++) {
        char verdict = (char)(fits ? verdicts[i] : REF_UNKNOWN);
        const json_t *reason = declined < PUSH_REASONS_MAX
                                   ? json_array_get(json_object_get(push, "reasons"), declined)
                                   : NULL;

        declined += verdict == REF_DECLINED;
        json_array_append_new(list, verdict_of(json_array_get(use->refs, i), verdict, reason));
    }
    return list;
}

/* Takes `fields`. */
static void conclude(struct use *use, json_t *fields, const json_t *push)
{
    struct record_draft record = grant_record(use->grant, use->lease, EVENT_RESULT, NULL);
    json_auto_t *refs = ref_verdicts(use, push);

    json_put_integer(&record.out, "use", use->seq);
    json_put_members(&record.out, fields);
    json_put_value(&record.out, "refs", refs);
    json_decref(fields);
    journal_keep(&record);
    use_free(use);
}

static struct use *use_of(const struct link *link, const json_t *message, struct err *err)
{
    static const char *const counts[] = {"status", "bytes_up", "bytes_down", "duration_ms"};
    bool plausible = json_get_integer(message, "status") <= STATUS_MAX;

    for (size_t i = 0; i < COUNT(counts); i++)
        plausible &= json_get_integer(message, counts[i]) >= 0;
    struct use *use = plausible ? use_find(link, json_get_integer(message, "use")) : NULL;
    if (!use)
        err_set(err, ERR_MALFORMED, "report this fault", "a result that fits no open use");
    return use;
}

bool use_progress(struct link *link, const json_t *message, struct err *err)
{
    struct use *use = use_of(link, message, err);

    if (!use)
        return false;
    use->status = json_get_integer(message, "status");
    use->bytes_up = json_get_integer(message, "bytes_up");
    use->bytes_down = json_get_integer(message, "bytes_down");
    return true;
}

bool use_result(struct link *link, const json_t *message, struct err *err)
{
    struct use *use = use_of(link, message, err);
    const char *error = json_get_string(message, "error");
    int64_t sends = json_get_integer(message, "sends");

    if (!use)
        return false;
    if (json_string_length(json_object_get(message, "error")) > RESULT_ERROR_MAX)
        error = "the transfer failed";
    conclude(use,
             json_pack("{s:I, s:I, s:I, s:I, s:s*, s:o*}", "status",
                       json_get_integer(message, "status"), "bytes_up",
                       json_get_integer(message, "bytes_up"), "bytes_down",
                       json_get_integer(message, "bytes_down"), "duration_ms",
                       json_get_integer(message, "duration_ms"), "error", error, "sends",
                       sends > 1 ? json_integer(sends) : NULL),
             json_object_get(message, "push"));
    return true;
}

void uses_close(struct link *link, const char *reason)
{
    LIST_EACH (use, &link->uses, use, node) {
        json_t *at_least =
            use->bytes_up || use->bytes_down
                ? json_pack("{s:I, s:I}", "bytes_up", use->bytes_up, "bytes_down", use->bytes_down)
                : NULL;

        conclude(use,
                 json_pack("{s:o*, s:o*, s:I, s:s}", "status",
                           use->status ? json_integer(use->status) : NULL, "at_least", at_least,
                           "duration_ms", clock_boot() - use->started, "error", reason),
                 NULL);
    }
}
