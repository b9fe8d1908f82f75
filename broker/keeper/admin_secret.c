/* Routes for secrets. None of them gives a secret's material back. */
#include "broker/keeper/server.h"

#include "base/document.h"
#include "broker/keeper/credential.h"
#include "broker/keeper/link.h"
#include "broker/keeper/mask_list.h"

#include <stdlib.h>

enum { ORIGINS_MAX = 64, VALUE_MAX = 1 << 20, TEST_LIFE_MS = MINUTE_MS };

static json_t *secret_view(const json_t *secret)
{
    return json_pack("{s:O, s:O, s:O, s:O, s:o, s:o}", "name", json_object_get(secret, "name"),
                     "kind", json_object_get(secret, "kind"), "origins",
                     json_object_get(secret, "origins"), "settings",
                     json_object_get(secret, "settings"), "created_at",
                     json_time(json_get_integer(secret, "created_at")), "rotated_at",
                     json_time(json_get_integer(secret, "rotated_at")));
}

static bool list_secrets(struct call *call, struct err *err)
{
    json_t *list = json_array(), *secret;
    const char *name;

    (void)err;
    json_object_foreach (call->keeper->secrets, name, secret)
        json_array_append_new(list, secret_view(secret));
    return call_reply(call, 200, list);
}

static bool read_origins(const json_t *body, json_t *origins, struct err *err)
{
    const json_t *given = json_object_get(body, "origins");

    if (!request_texts(body, "origins", ORIGINS_MAX, err))
        return false;
    if (json_array_size(given) == 0)
        return err_set(err, ERR_MALFORMED, "say where it may be sent: --origin https://HOST",
                       "a secret needs at least one origin");
    for (size_t i = 0; i < json_array_size(given); i++) {
        AUTO(buf) origin = {0};

        if (!origin_normalise(json_string_value(json_array_get(given, i)), true, &origin, err))
            return false;
        if (!json_has_string(origins, origin.data) &&
            json_array_append_new(origins, json_string(origin.data)) < 0)
            return err_no_memory(err);
    }
    return true;
}

/* Sets the secret's material from the request's value, and adds the request's settings. */
static bool read_material(const json_t *body, json_t *secret, struct err *err)
{
    const struct provider *provider = secret_provider(secret, err);
    json_t *given = json_object_get(body, "settings"), *material = NULL;
    json_t *settings = json_object_get(secret, "settings");
    const char *value = "";
    AUTO(buf) input = {0};

    if (!provider || !request_text(body, "value", VALUE_MAX, &value, err))
        return false;
    if (!buf_add_unbase64(&input, reader_of_text(value), BASE64_PADDED))
        return err_set(err, ERR_MALFORMED, "encode the secret's bytes", "'value' is not base64");
    if (given && json_object_update(settings, given) < 0)
        return err_set(err, ERR_MALFORMED, "write it like {\"key\": \"value\"}",
                       "'settings' must be an object");
    return provider->parse(reader_of(input.data, input.len), json_object_get(secret, "origins"),
                           settings, &material, err) &&
           (json_object_set_new(secret, "material", material) == 0 || err_no_memory(err));
}

static bool store_secret(struct call *call, json_t *secret, const char *event, struct err *err)
{
    const char *name = json_get_string(secret, "name");
    json_t *fields =
        json_pack("{s:s, s:O, s:O}", "secret", name, "kind", json_object_get(secret, "kind"),
                  "origins", json_object_get(secret, "origins"));

    return (fields || err_no_memory(err)) &&
           catalog_change(call->keeper, VAULT_SECRET, name, secret,
                          call_record(call, event, fields), err);
}

static bool add_secret(struct call *call, struct err *err)
{
    static const char *const keys[] = {"name", "kind", "origins", "settings", "value", NULL};
    const char *name = "", *kind = "static";

    if (!document_check_keys(call->body, "", keys, err) ||
        !request_text(call->body, "name", REASON_MAX, &name, err) ||
        !request_text(call->body, "kind", REASON_MAX, &kind, err))
        return false;
    if (!text_is_name(name))
        return err_set(err, ERR_MALFORMED, NAME_HINT, "'%.64s' is not a secret's name", name);
    if (json_object_get(call->keeper->secrets, name))
        return err_set(err, ERR_CONFLICT,
                       "replace its value with `chit secret rotate`, or remove it first",
                       "there is already a secret '%s'", name);

    json_auto_t *secret = json_pack("{s:s, s:s, s:[], s:{}, s:I}", "name", name, "kind", kind,
                                    "origins", "settings", "created_at", clock_wall());
    if (!(secret || err_no_memory(err)) ||
        !read_origins(call->body, json_object_get(secret, "origins"), err) ||
        !read_material(call->body, secret, err) || !store_secret(call, secret, "secret.add", err))
        return false;
    links_send_routes(call->keeper, NULL);
    return call_reply(call, 201, secret_view(secret));
}

static bool rotate_secret(struct call *call, struct err *err)
{
    static const char *const keys[] = {"value", "settings", NULL};
    const json_t *old = catalog_secret(call->keeper, call->arg, err);

    if (!old || !document_check_keys(call->body, "", keys, err))
        return false;
    json_auto_t *secret =
        json_join(json_deep_copy(old), json_pack("{s:I}", "rotated_at", clock_wall()));
    if (!(secret || err_no_memory(err)) || !read_material(call->body, secret, err) ||
        !provider_check_rotation(secret_provider(secret, err), json_object_get(old, "settings"),
                                 json_object_get(secret, "settings"), err) ||
        !mask_list_keep_former(old, secret, err) ||
        !store_secret(call, secret, "secret.rotate", err))
        return false;
    journal_scrub(call->keeper);
    links_send_routes(call->keeper, NULL);
    credentials_retry(call->keeper, call->arg);
    return call_reply(call, 200, secret_view(secret));
}

static bool remove_secret(struct call *call, struct err *err)
{
    struct keeper *keeper = call->keeper;
    const json_t *secret = catalog_secret(keeper, call->arg, err);
    json_auto_t *view = secret_view(secret);

    if (!secret)
        return false;
    LIST_EACH (task, &keeper->tasks, task, node)
        if (task_uses_secret(task, call->arg))
            return err_set(err, ERR_CONFLICT, "", "the task %s is using the secret '%s'", task->id,
                           call->arg) ||
                   err_hint(err, "end its tasks first: chit task end --secret %s", call->arg);
    if (!credentials_can_spare(keeper, call->arg,
                               text_equal(json_get_string(call->query, "force"), "true"), err) ||
        !catalog_change(keeper, VAULT_SECRET, call->arg, NULL,
                        call_record(call, "secret.remove", json_pack("{s:s}", "secret", call->arg)),
                        err))
        return false;
    credentials_give_up(keeper, call->arg);
    json_object_del(keeper->pauses, call->arg);
    journal_scrub(keeper);
    return call_reply(call, 200, MOVE(view));
}

struct trial {
    const struct provider *provider;
    json_t *secret;
    char id[ID_SIZE], *name;
    struct buf finding;
};

static void trial_drop(struct trial **slot)
{
    struct trial *trial = MOVE(*slot);

    if (!trial)
        return;
    json_decref(trial->secret);
    buf_drop(&trial->finding);
    free(trial->name);
    free(trial);
}

static bool run_trial(const struct call *call, void *context, struct err *err)
{
    struct trial *trial = context;
    const struct mint mint = {.upstream = call->keeper->upstream,
                              .secret = trial->secret,
                              .task = trial->id,
                              .name = trial->name,
                              .deadline = clock_wall() + TEST_LIFE_MS};

    return trial->provider->test(&mint, &trial->finding, err);
}

static bool finish_trial(struct call *call, void *context, bool ok, struct err *err)
{
    AUTO(trial) *trial = context;
    json_t *fields =
        json_pack("{s:s, s:s, s:b}", "secret", call->arg, "credential", trial->name, "ok", ok);

    (void)err;
    journal_keep(call->keeper, call_record(call, "secret.test", fields));
    journal_commit(call->keeper);
    return ok && call_reply(call, 200,
                            json_pack("{s:s, s:o}", "name", call->arg, "finding",
                                      json_text(buf_text(&trial->finding))));
}

static bool test_secret(struct call *call, struct err *err)
{
    const json_t *secret = catalog_secret(call->keeper, call->arg, err);
    AUTO(trial) *trial = calloc(1, sizeof *trial);

    if (!secret)
        return false;
    if (!trial)
        return err_no_memory(err);
    id_make(trial->id, 'x', 9, 5);
    trial->name = text_format("chit-%s-0", trial->id);
    trial->secret = json_deep_copy(secret);
    if (!trial->name || !trial->secret)
        return err_no_memory(err);
    /* A test may mint, so its name is recorded first, like any other's. */
    json_t *fields = json_pack("{s:s, s:s}", "secret", call->arg, "credential", trial->name);
    return (trial->provider = secret_provider(secret, err)) &&
           journal_transact(call->keeper, NULL, NULL,
                            call_record(call, "secret.test_intent", fields), err) &&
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
