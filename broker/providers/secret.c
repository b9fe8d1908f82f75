#include "broker/providers/secret.h"

#include "base/text.h"
#include "broker/providers/input.h"
#include "broker/providers/provider.h"

struct secret *secret_new(const char *name, const char *kind, int64_t created_at)
{
    struct secret *secret = NEW(secret);

    secret->name = arena_text(&secret->arena, name);
    secret->kind = arena_text(&secret->arena, kind);
    secret->provider = provider_find(kind, &(struct err){0});
    secret->settings = json_object();
    secret->created_at = created_at;
    return secret_hold(secret);
}

struct secret *secret_copy(const struct secret *secret)
{
    json_auto_t *row = secret_write(secret);

    return secret_read(row);
}

struct secret *secret_hold(struct secret *secret)
{
    secret->holders++;
    return secret;
}

void secret_drop(struct secret **slot)
{
    struct secret *secret = MOVE(*slot);

    if (!secret || --secret->holders)
        return;
    json_decref(secret->settings);
    json_decref(secret->material);
    json_decref(secret->former);
    json_decref(secret->unknown);
    free((void *)secret->origins.at);
    arena_drop(&secret->arena);
    free(secret);
}

struct secret *secret_read(const json_t *row)
{
    static const char *const known[] = {"name",       "kind",     "origins",    "settings",
                                        "created_at", "material", "rotated_at", "former"};
    const json_t *origins = json_object_get(row, "origins");
    json_auto_t *unknown = json_deep_copy(row);
    struct secret *secret = secret_new(json_get_string(row, "name"), json_get_string(row, "kind"),
                                       json_get_integer(row, "created_at"));

    for (size_t i = 0; i < json_array_size(origins); i++)
        secret_add_origin(secret, json_string_value(json_array_get(origins, i)) ?: "");
    json_object_update(secret->settings, json_object_get(unknown, "settings"));
    secret->material = json_incref(json_object_get(unknown, "material"));
    secret->rotated_at = json_get_integer(row, "rotated_at");
    secret->former = json_incref(json_object_get(unknown, "former"));
    for (size_t i = 0; i < COUNT(known); i++)
        json_object_del(unknown, known[i]);
    if (json_object_size(unknown))
        secret->unknown = MOVE(unknown);
    return secret;
}

json_t *secret_write(const struct secret *secret)
{
    json_t *row = allocated(json_pack(
        "{s:s*, s:s*, s:o, s:O, s:I, s:O*, s:o*, s:O*}", "name", secret->name, "kind", secret->kind,
        "origins", secret_origins(secret), "settings", secret->settings, "created_at",
        (json_int_t)secret->created_at, "material", secret->material, "rotated_at",
        secret->rotated_at ? json_integer(secret->rotated_at) : NULL, "former", secret->former));

    json_object_update_missing(row, secret->unknown);
    return row;
}

json_t *secret_origins(const struct secret *secret)
{
    json_t *origins = json_array();

    for (size_t i = 0; i < secret->origins.count; i++)
        json_array_append_new(origins, json_string(secret->origins.at[i]));
    return origins;
}

void secret_add_origin(struct secret *secret, const char *origin)
{
    for (size_t i = 0; i < secret->origins.count; i++)
        if (text_equal(secret->origins.at[i], origin))
            return;
    ARRAY_ADD(&secret->origins, arena_text(&secret->arena, origin));
}

bool secret_set_value(struct secret *secret, struct reader input, struct err *err)
{
    const struct provider *provider = secret_provider(secret, err);

    json_decref(MOVE(secret->material));
    return provider && settings_only(secret, provider->settings, err) &&
           provider->parse(secret, input, err);
}

bool secret_check_rotation(const struct secret *old, const struct secret *rotated, struct err *err)
{
    for (const char *const *key = rotated->provider->fixed_settings; key && *key; key++) {
        const char *value = secret_setting(old, *key);

        if (value && !text_equal(value, secret_setting(rotated, *key)))
            return err_set(err, ERR_CONFLICT, "add a new secret with that setting instead",
                           "a rotation cannot change %s: what was minted there could no longer "
                           "be revoked",
                           *key);
    }
    return true;
}

const char *secret_setting(const struct secret *secret, const char *key)
{
    return json_get_string(secret->settings, key);
}

const char *secret_material(const struct secret *secret, const char *key)
{
    return json_get_string(secret->material, key);
}

const struct provider *secret_provider(const struct secret *secret, struct err *err)
{
    if (secret)
        return secret->provider ?: provider_find(secret->kind, err);
    err_set(err, ERR_NOT_FOUND, "add it again with `chit secret add`", "the secret is gone");
    return NULL;
}

bool secret_check_bound(const struct secret *secret, const json_t *bound, struct err *err)
{
    const struct provider *provider = secret_provider(secret, err);

    return provider && (!provider->check || provider->check(secret, bound, err));
}

static struct powers powers_of(const struct secret *secret)
{
    /* An unknown kind gives no credential at all, and should not be refused as a static one. */
    if (!secret->provider)
        return (struct powers){.minted = true};
    struct powers powers = secret->provider->powers;
    const char *needed = secret->provider->ends_only_with;

    powers.ends &= !needed || secret_setting(secret, needed);
    return powers;
}

struct secret_facts secret_describe(const struct secret *secret)
{
    if (!secret)
        return (struct secret_facts){0};
    return (struct secret_facts){secret->name, secret->kind, secret->origins.at,
                                 secret->origins.count, powers_of(secret)};
}

struct credential secret_credential(const struct secret *secret)
{
    if (!secret || !secret->provider || !secret->provider->credential)
        return (struct credential){0};
    return secret->provider->credential(secret);
}
