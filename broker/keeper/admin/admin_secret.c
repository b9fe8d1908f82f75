/* Routes for secrets. None of them gives a secret's material back. */
#include "base/document.h"
#include "broker/keeper/admin/server.h"
#include "broker/keeper/channel/routing.h"
#include "broker/keeper/model/ids.h"
#include "broker/keeper/model/request_body.h"
#include "broker/keeper/model/revocation.h"
#include "broker/policy/core/rule.h"

enum { ORIGINS_MAX = 64, SECRET_VALUE_MAX = 1 << 20, TEST_LIFE_MS = MINUTE_MS };

static json_t *secret_view(const struct secret *secret)
{
    return json_pack("{s:s, s:s, s:o, s:O, s:o, s:o}", "name", secret->name, "kind", secret->kind,
                     "origins", secret_origins(secret), "settings", secret->settings, "created_at",
                     json_time(secret->created_at), "rotated_at", json_time(secret->rotated_at));
}

static struct record_draft secret_record(const struct call *call, enum event event,
                                         const char *name)
{
    struct record_draft record = call_record(call, event);

    json_put_string(&record.out, "secret", name);
    return record;
}

static bool list_secrets(struct call *call, UNUSED struct err *err)
{
    json_t *list = json_array();

    LIST_EACH (entry, &keeper.secrets, secret_entry, node)
        json_array_append_new(list, secret_view(entry->secret));
    return call_reply(call, 200, list);
}

static bool read_origins(const json_t *body, struct secret *secret, struct err *err)
{
    const json_t *given = json_object_get(body, "origins");

    if (!request_texts(body, "origins", ORIGINS_MAX, err))
        return false;
    if (json_array_size(given) == 0)
        return err_set(err, ERR_MALFORMED, "say where it may be sent: --origin https://HOST",
                       "a secret needs at least one origin");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *text = json_string_value(json_array_get(given, i));
        AUTO(buf) origin = {0};

        if (!origin_normalise_as(rule_scheme_of(text), text, true, &origin, err))
            return false;
        secret_add_origin(secret, origin.data);
    }
    return true;
}

/* Sets the secret's material from the request's value, and adds the request's settings. */
static bool read_material(const json_t *body, struct secret *secret, struct err *err)
{
    json_t *given = json_object_get(body, "settings");
    const char *value = "";
    AUTO(buf) input = {0};

    if (!secret_provider(secret, err) ||
        !request_text(body, "value", SECRET_VALUE_MAX, &value, err))
        return false;
    if (!buf_add_unbase64(&input, reader_of_text(value), BASE64_PADDED))
        return err_set(err, ERR_MALFORMED, "encode the secret's bytes", "'value' is not base64");
    if (given && json_object_update(secret->settings, given) < 0)
        return err_set(err, ERR_MALFORMED, "write it like {\"key\": \"value\"}",
                       "'settings' must be an object");
    return secret_set_value(secret, buf_reader(&input), err);
}

static bool store_secret(struct call *call, struct secret *secret, enum event event,
                         struct err *err)
{
    AUTO(record_draft) record = secret_record(call, event, secret->name);
    json_auto_t *origins = secret_origins(secret);

    json_put_string(&record.out, "kind", secret->kind);
    json_put_value(&record.out, "origins", origins);
    return catalog_set_secret(secret->name, secret, &record, err);
}

static bool add_secret(struct call *call, struct err *err)
{
    static const char *const keys[] = {"name", "kind", "origins", "settings", "value", NULL};
    const char *name = "", *kind = DEFAULT_SECRET_KIND;

    if (!document_check_keys(call->body, "", keys, err) ||
        !request_text(call->body, "name", REASON_MAX, &name, err) ||
        !request_text(call->body, "kind", REASON_MAX, &kind, err))
        return false;
    if (!text_is_name(name))
        return err_set(err, ERR_MALFORMED, NAME_HINT, "'%.64s' is not a secret's name", name);
    if (catalog_entry(name))
        return err_set(err, ERR_CONFLICT,
                       "replace its value with `chit secret rotate`, or remove it first",
                       "there is already a secret '%s'", name);

    AUTO(secret) *secret = secret_new(name, kind, clock_wall());
    if (!read_origins(call->body, secret, err) || !read_material(call->body, secret, err) ||
        !store_secret(call, secret, EVENT_SECRET_ADD, err))
        return false;
    routing_send(NULL);
    return call_reply(call, 201, secret_view(secret));
}

static bool rotate_secret(struct call *call, struct err *err)
{
    static const char *const keys[] = {"value", "settings", NULL};
    const struct secret *old = catalog_secret(call->arg, err);

    if (!old || !document_check_keys(call->body, "", keys, err))
        return false;
    AUTO(secret) *secret = secret_copy(old);
    secret->rotated_at = clock_wall();
    prints_keep_former(old, secret);
    if (!read_material(call->body, secret, err) || !secret_check_rotation(old, secret, err) ||
        !store_secret(call, secret, EVENT_SECRET_ROTATE, err))
        return false;
    journal_scrub();
    routing_send(NULL);
    revocations_retry(call->arg);
    return call_reply(call, 200, secret_view(secret));
}

static bool remove_secret(struct call *call, struct err *err)
{
    const struct secret *secret = catalog_secret(call->arg, err);

    if (!secret)
        return false;
    json_auto_t *view = secret_view(secret);
    AUTO(record_draft) record = secret_record(call, EVENT_SECRET_REMOVE, call->arg);
    LIST_EACH (task, &keeper.tasks, task, node)
        if (task_uses_secret(task, call->arg))
            return err_set(err, ERR_CONFLICT, "", "the task %s is using the secret '%s'", task->id,
                           call->arg) ||
                   err_hint(err, "end its tasks first: chit task end --secret %s", call->arg);
    if (!revocations_can_spare(call->arg, text_equal(json_get_string(call->query, "force"), "true"),
                               err) ||
        !catalog_set_secret(call->arg, NULL, &record, err))
        return false;
    revocations_give_up(call->arg);
    journal_scrub();
    return call_reply(call, 200, MOVE(view));
}

struct trial {
    struct secret *secret;
    char id[ID_SIZE], *name;
    struct buf finding;
};

static void trial_drop(struct trial **slot)
{
    struct trial *trial = MOVE(*slot);

    if (!trial)
        return;
    secret_drop(&trial->secret);
    buf_drop(&trial->finding);
    free(trial->name);
    free(trial);
}

static bool run_trial(UNUSED const struct call *call, void *context, struct err *err)
{
    struct trial *trial = context;
    struct mint mint = {.upstream = keeper.upstream,
                        .secret = trial->secret,
                        .task = trial->id,
                        .name = trial->name,
                        .deadline = clock_wall() + TEST_LIFE_MS};
    bool ok = trial->secret->provider->test(&mint, &trial->finding, err);

    minted_drop(&mint.minted);
    return ok;
}

static bool finish_trial(struct call *call, void *context, bool ok, UNUSED struct err *err)
{
    AUTO(trial) *trial = context;
    struct record_draft record = secret_record(call, EVENT_SECRET_TEST, call->arg);

    json_put_string(&record.out, "credential", trial->name);
    json_put_bool(&record.out, "ok", ok);
    journal_keep(&record);
    journal_commit();
    return ok && call_reply(call, 200,
                            json_pack("{s:s, s:o}", "name", call->arg, "finding",
                                      json_text(buf_text(&trial->finding))));
}

static bool test_secret(struct call *call, struct err *err)
{
    struct secret *secret = catalog_secret(call->arg, err);

    if (!secret || !secret_provider(secret, err))
        return false;
    AUTO(trial) *trial = NEW(trial);
    id_make(trial->id, 'x', 9, 5);
    trial->name = text_format("chit-%s-0", trial->id);
    trial->secret = secret_hold(secret);
    /* A test may mint, so its name is recorded first, like any other's. */
    struct record_draft intent = secret_record(call, EVENT_SECRET_TEST_INTENT, call->arg);
    json_put_string(&intent.out, "credential", trial->name);
    return journal_transact(NULL, NULL, &intent, err) &&
           call_work(call, run_trial, finish_trial, MOVE(trial));
}

const struct route secret_routes[] = {
    {"GET", "/v1/secrets", ROLE_ADMIN, list_secrets},
    {"POST", "/v1/secrets", ROLE_ADMIN, add_secret},
    {"POST", "/v1/secrets/*/rotate", ROLE_ADMIN, rotate_secret},
    {"POST", "/v1/secrets/*/test", ROLE_ADMIN, test_secret},
    {"DELETE", "/v1/secrets/*", ROLE_ADMIN, remove_secret},
    {0},
};
