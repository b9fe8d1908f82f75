#include "broker/keeper/mask_list.h"

#include "broker/keeper/link.h"
#include "broker/wire/fingerprint.h"

#include <sodium.h>
#include <stdio.h>

enum {
    /* A fingerprint lets its holder test guesses, and a short secret may be an everyday word. */
    FOREIGN_LEN_MIN = 20,
    FORMER_VALUES_MAX = 4,
    KEY_SIZE = 32,
};

#define KEY_ROW "mask"

static char key[2 * KEY_SIZE + 1];

/* The key lasts as long as the vault, a restore included. Fingerprints in it thus stay good, and a
 * gateway learns no more of a credential's rolling hash by asking again after a restart. */
bool mask_list_open(struct keeper *keeper, struct err *err)
{
    json_auto_t *rows = NULL;
    uint8_t bytes[KEY_SIZE];

    if (!vault_load(keeper->store, VAULT_BROKER, &rows, err))
        return false;
    const char *stored = json_get_string(json_object_get(rows, KEY_ROW), "key");
    if (stored) {
        (void)snprintf(key, sizeof key, "%s", stored);
    } else {
        randombytes_buf(bytes, sizeof bytes);
        json_t *row =
            json_pack("{s:s}", "key", sodium_bin2hex(key, sizeof key, bytes, sizeof bytes));
        if (!row)
            return err_no_memory(err);
        journal_keep_row(keeper, VAULT_BROKER, KEY_ROW, row);
    }
    fingerprint_set_key(key);
    return true;
}

/* Of the secret parts of a credential as provider.h has it. */
static json_t *prints_of(const json_t *credential)
{
    static const char *const parts[] = {"token", "secret_access_key", "session_token"};
    json_auto_t *prints = json_array();

    for (size_t i = 0; i < COUNT(parts); i++) {
        struct fingerprint print = fingerprint_of(json_get_string(credential, parts[i]) ?: "");

        if (print.len && json_array_append_new(prints, fingerprint_write(&print)) != 0)
            return NULL;
    }
    return MOVE(prints);
}

static bool is_static(const json_t *secret)
{
    struct err ignored;
    const struct provider *provider = secret_provider(secret, &ignored);

    return provider && !provider->mint;
}

/* Of its present value first, then of the former ones. */
static json_t *prints_of_static(const json_t *secret)
{
    struct err ignored;
    json_auto_t *credential = secret_provider(secret, &ignored)->credential(secret);
    json_auto_t *prints = credential ? prints_of(credential) : NULL;
    json_t *former = json_object_get(secret, "former");

    return !former || json_array_extend(prints, former) == 0 ? MOVE(prints) : NULL;
}

bool mask_list_keep_former(const json_t *old, json_t *secret, struct err *err)
{
    if (!is_static(old))
        return true;
    json_t *former = prints_of_static(old);
    (void)json_array_remove(former, FORMER_VALUES_MAX);
    return json_object_set_new(secret, "former", former) == 0 || err_no_memory(err);
}

static bool may_go_to(const json_t *secret, const char *pattern)
{
    const json_t *origins = json_object_get(secret, "origins");

    for (size_t i = 0; pattern && i < json_array_size(origins); i++) {
        const char *origin = json_string_value(json_array_get(origins, i));

        if (origin_matches(origin, pattern) || origin_matches(pattern, origin))
            return true;
    }
    return false;
}

static bool shares_origin(const struct grant *grant, const json_t *secret)
{
    const json_t *rules = json_object_get(grant->terms->bound, "allow");
    const json_t *follow = json_object_get(grant->terms->bound, "follow");

    for (size_t i = 0; i < json_array_size(rules); i++)
        if (may_go_to(secret, json_get_string(json_array_get(rules, i), "origin")))
            return true;
    for (size_t i = 0; i < json_array_size(follow); i++)
        if (may_go_to(secret, json_string_value(json_array_get(follow, i))))
            return true;
    return false;
}

/* The ids of the task's grants under which an upstream could show the secret's credentials. */
static json_t *grants_near(const struct task *task, const json_t *secret)
{
    json_auto_t *ids = json_array();

    for (size_t i = 0; i < task->grant_count; i++)
        if (shares_origin(task->grants[i], secret) &&
            json_array_append_new(ids, json_string(task->grants[i]->id)) != 0)
            return NULL;
    return MOVE(ids);
}

/* These three return false without memory. */
static bool add_entry(json_t *entries, const char *name, json_t *grants, json_t *prints)
{
    return json_object_set_new(entries, name,
                               json_pack("{s:O, s:O}", "grants", grants, "prints", prints)) == 0;
}

static bool add_static(json_t *entries, struct task *task, const char *name, const json_t *secret)
{
    json_auto_t *grants = grants_near(task, secret);
    struct fingerprint print;

    if (grants && (json_array_size(grants) == 0 || !is_static(secret)))
        return true;
    json_auto_t *prints = grants ? prints_of_static(secret) : NULL;
    for (size_t i = json_array_size(prints); !task_uses_secret(task_root(task), name) && i-- > 0;)
        if (!fingerprint_read(json_array_get(prints, i), &print) || print.len < FOREIGN_LEN_MIN)
            (void)json_array_remove(prints, i);
    AUTO_FREE char *label = text_format("secret %s", name); /* which no credential is called */
    return (prints && json_array_size(prints) == 0) || add_entry(entries, label, grants, prints);
}

static const char *name_of(const struct credential *credential)
{
    return credential_about(credential, "credential");
}

static bool add_minted(json_t *entries, const struct task *task,
                       const struct credential *credential)
{
    json_auto_t *grants = grants_near(
        task, json_object_get(task->keeper->secrets, credential_about(credential, "secret")));

    if (!credential->prints || (grants && json_array_size(grants) == 0))
        return true;
    return add_entry(entries, name_of(credential), grants, credential->prints);
}

json_t *mask_list(struct task *task)
{
    struct keeper *keeper = task->keeper;
    const struct list *members = group_members(&keeper->credentials_by_id, task_root(task)->id);
    json_auto_t *entries = json_object();
    const char *name;
    json_t *secret;

    json_object_foreach (keeper->secrets, name, secret)
        if (!add_static(entries, task, name, secret))
            return NULL;
    LIST_EACH (member, members, member, node)
        if (!add_minted(entries, task, member->credential))
            return NULL;
    return json_pack("{s:s, s:O}", "key", key, "credentials", entries);
}

/* A message that cannot be built ends the gateway, and the next one gets the whole list. */
static void tell_gateways(const struct credential *credential, bool dead)
{
    const json_t *line = json_object_get(credential->facts, "line");
    const char *id = json_string_value(json_array_get(line, json_array_size(line) - 1));
    struct task *root = id ? task_find(credential->keeper, id) : NULL;

    for (struct task *task = root; task; task = task_next_within(task, root)) {
        if (!task->link)
            continue;
        json_auto_t *entries = dead ? json_pack("{s:n}", name_of(credential)) : json_object();
        bool built = dead || add_minted(entries, task, credential);
        link_send(task->link, json_pack("{s:s, s:{s:O}}", "op", "mask", "mask", "credentials",
                                        built ? entries : NULL));
    }
}

void mask_list_add(struct credential *credential)
{
    credential->prints = prints_of(json_object_get(credential->minted, "credential"));
    tell_gateways(credential, false);
}

void mask_list_remove(const struct credential *credential)
{
    if (credential->prints)
        tell_gateways(credential, true);
}
