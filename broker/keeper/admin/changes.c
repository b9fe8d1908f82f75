/* What was last recorded is in two vault rows, which are committed with their records. So it
 * outlasts an archive, and can tell of a new password that no record shows. */
#include "broker/keeper/admin/changes.h"

#include "broker/keeper/admin/roles.h"
#include "broker/keeper/system/accounts.h"
#include "broker/settings/shown.h"
#include "store/keys.h"

#define SETTINGS_ROW "settings"
#define ROLES_ROW "roles"

static struct {
    const char *broker;
    json_t *holders;         /* of roles, as last recorded; NULL if they never were */
    unsigned accounts_epoch; /* when they were last compared */
    struct timer look_again;
} changes;

/* A restored broker has a chain of its own in the fleet's log, so it records everything anew. */
static bool is_own(const json_t *row)
{
    return text_equal(json_get_string(row, "broker"), changes.broker);
}

static void keep(struct record_draft *record, const char *name, json_t *value)
{
    journal_keep(record);
    journal_keep_row(VAULT_BROKER, name,
                     json_pack("{s:s, s:O}", "broker", changes.broker, "value", value));
}

static void put_changed_keys(struct buf *out, json_t *before, json_t *now)
{
    json_put_open(out, "changed", '[');
    JSON_EACH_MEMBER (key, value, now)
        if (!json_equal(value, json_object_get(before, key)))
            json_put_string(out, NULL, key);
    JSON_EACH_MEMBER (key, value, before)
        if (!json_object_get(now, key))
            json_put_string(out, NULL, key);
    json_put_close(out, ']');
}

static void record_settings(const json_t *row)
{
    json_t *before = json_object_get(row, "value");
    json_auto_t *now = settings_in_effect(keeper.settings.config, keeper.upstream_settings);

    if (is_own(row) && json_equal(before, now))
        return;
    json_auto_t *shown = settings_shown(now);
    struct record_draft record = record_draft_new(EVENT_BROKER_SETTINGS, NULL);
    json_put_value(&record.out, "settings", shown);
    if (before)
        put_changed_keys(&record.out, before, now);
    keep(&record, SETTINGS_ROW, now);
}

/* The holders that are not among `except`, as an array. */
static void put_holders(struct buf *out, const char *name, json_t *holders, const json_t *except)
{
    json_put_open(out, name, '[');
    JSON_EACH_MEMBER (key, holder, holders)
        if (!json_object_get(except, key))
            json_put_value(out, NULL, holder);
    json_put_close(out, ']');
}

static void record_roles(bool anew)
{
    json_t *before = changes.holders;
    json_auto_t *now = roles_holders();

    /* Where nobody has ever had a role, the settings say all. */
    if ((json_equal(before, now) && !anew) || (!json_object_size(before) && !json_object_size(now)))
        return;
    struct record_draft record = record_draft_new(EVENT_BROKER_ROLES, NULL);
    put_holders(&record.out, "holders", now, NULL);
    if (before) {
        put_holders(&record.out, "added", now, before);
        put_holders(&record.out, "removed", before, now);
    }
    keep(&record, ROLES_ROW, now);
    json_decref(before);
    changes.holders = MOVE(now);
}

void changes_check_roles(void)
{
    const unsigned epoch = accounts_refresh();

    if (epoch != changes.accounts_epoch)
        record_roles(false);
    changes.accounts_epoch = epoch;
}

static void look_again(struct timer *timer)
{
    changes_check_roles();
    timer_after(timer, ACCOUNTS_KEPT_MS, look_again);
}

void changes_record(const json_t *rows)
{
    const json_t *settings = json_object_get(rows, SETTINGS_ROW);
    const json_t *roles = json_object_get(rows, ROLES_ROW);

    changes.broker = store_broker_id(keeper.store);
    changes.holders = json_incref(json_object_get(roles, "value"));
    /* Settings were recorded and roles were not, so there were none. */
    if (settings && !roles)
        changes.holders = json_object();
    changes.accounts_epoch = accounts_refresh();
    if (json_object_get(keeper.settings.config, "roles"))
        timer_after(&changes.look_again, ACCOUNTS_KEPT_MS, look_again);
    record_settings(settings);
    record_roles(!is_own(roles));
    changes.holders = changes.holders ?: json_object();
}
