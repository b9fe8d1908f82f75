/* What was last recorded is in two vault rows, which are committed with their records. So it
 * outlasts an archive, and can tell of a new password that no record shows. */
#include "broker/keeper/changes.h"

#include "broker/keeper/roles.h"
#include "broker/settings/shown.h"

#define SETTINGS_ROW "settings"
#define ROLES_ROW "roles"

/* A restored broker has a chain of its own in the fleet's log, so it records everything anew. */
static bool is_own(const struct keeper *keeper, const json_t *row)
{
    return text_equal(json_get_string(row, "broker"), store_broker_id(keeper->store));
}

/* Takes `record`. */
static bool keep(struct keeper *keeper, json_t *record, const char *name, json_t *value)
{
    json_auto_t *owned = record;
    json_t *row =
        record ? json_pack("{s:s, s:O}", "broker", store_broker_id(keeper->store), "value", value)
               : NULL;

    if (!row)
        return false;
    journal_keep(keeper, MOVE(owned));
    journal_keep_row(keeper, VAULT_BROKER, name, row);
    return true;
}

static json_t *changed_keys(json_t *before, json_t *now)
{
    json_auto_t *keys = json_array();
    const char *key;
    json_t *value;
    int faults = 0;

    json_object_foreach (now, key, value)
        if (!json_equal(value, json_object_get(before, key)))
            faults += json_array_append_new(keys, json_string(key));
    json_object_foreach (before, key, value)
        if (!json_object_get(now, key))
            faults += json_array_append_new(keys, json_string(key));
    return faults ? NULL : MOVE(keys);
}

static bool record_settings(struct keeper *keeper, const json_t *row)
{
    json_t *before = json_object_get(row, "value");
    json_auto_t *now = settings_in_effect(keeper->settings.config, keeper->upstream_settings);

    if (is_own(keeper, row) && json_equal(before, now))
        return true;
    json_t *record =
        json_pack("{s:s, s:o}", "event", "broker.settings", "settings", settings_shown(now));
    if (before)
        record = json_join(record, json_pack("{s:o}", "changed", changed_keys(before, now)));
    return keep(keeper, record, SETTINGS_ROW, now);
}

/* The members of one object that another lacks, as an array. */
static json_t *lacking_in(const json_t *other, json_t *holders)
{
    json_auto_t *list = json_array();
    const char *key;
    json_t *holder;

    json_object_foreach (holders, key, holder)
        if (!json_object_get(other, key) && json_array_append(list, holder) != 0)
            return NULL;
    return MOVE(list);
}

static bool record_roles(struct keeper *keeper, bool anew)
{
    struct changes *changes = &keeper->changes;
    json_t *before = changes->holders;
    json_auto_t *now = roles_holders(keeper->roles);

    if (!now)
        return false;
    /* Where nobody has ever had a role, the settings say all. */
    bool same = json_equal(before, now) && !anew;
    if (same || (!json_object_size(before) && !json_object_size(now)))
        return true;
    json_t *record =
        json_pack("{s:s, s:o}", "event", "broker.roles", "holders", lacking_in(NULL, now));
    if (before)
        record = json_join(record, json_pack("{s:o, s:o}", "added", lacking_in(before, now),
                                             "removed", lacking_in(now, before)));
    if (!keep(keeper, record, ROLES_ROW, now))
        return false;
    json_decref(before);
    changes->holders = MOVE(now);
    return true;
}

void changes_check_roles(struct keeper *keeper)
{
    const unsigned epoch = accounts_epoch();

    if (epoch != keeper->changes.accounts_epoch && record_roles(keeper, false))
        keeper->changes.accounts_epoch = epoch;
}

static void look_again(struct timer *timer)
{
    changes_check_roles(OWNER(timer, keeper, changes.look_again));
    timer_after(timer, ACCOUNTS_KEPT_MS, look_again);
}

bool changes_record(struct keeper *keeper, struct err *err)
{
    struct changes *changes = &keeper->changes;
    json_auto_t *rows = NULL;

    if (!vault_load(keeper->store, VAULT_BROKER, &rows, err))
        return false;
    const json_t *settings = json_object_get(rows, SETTINGS_ROW);
    const json_t *roles = json_object_get(rows, ROLES_ROW);
    changes->holders = json_incref(json_object_get(roles, "value"));
    /* Settings were recorded and roles were not, so there were none. */
    if (settings && !roles)
        changes->holders = json_object();
    changes->accounts_epoch = accounts_epoch();
    if (json_object_get(keeper->settings.config, "roles"))
        timer_after(&changes->look_again, ACCOUNTS_KEPT_MS, look_again);
    if (!record_settings(keeper, settings) || !record_roles(keeper, !is_own(keeper, roles)))
        return err_no_memory(err);
    changes->holders = changes->holders ?: json_object();
    return true;
}
