#include "broker/keeper/channel/mask_list.h"

#include "broker/keeper/channel/link.h"

/* A fingerprint lets its holder test guesses, and a short secret may be an everyday word. */
enum { FOREIGN_LEN_MIN = 20 };

static bool may_go_to(const struct secret *secret, const char *pattern)
{
    for (size_t i = 0; pattern && i < secret->origins.count; i++)
        if (origin_matches(secret->origins.at[i], pattern) ||
            origin_matches(pattern, secret->origins.at[i]))
            return true;
    return false;
}

static bool shares_origin(const struct grant *grant, const struct secret *secret)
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

static void add_entry(json_t *entries, const struct task *task, const char *name,
                      const struct secret *secret, const struct prints *prints)
{
    json_auto_t *ids = json_array();

    for (size_t i = 0; secret && i < task->grant_count; i++)
        if (shares_origin(task->grants[i], secret))
            json_array_append_new(ids, json_string(task->grants[i]->id));
    if (json_array_size(ids) && prints->count)
        json_object_set_new(entries, name,
                            json_pack("{s:O, s:o}", "grants", ids, "prints", prints_write(prints)));
}

static void add_static(json_t *entries, struct task *task, const struct secret *secret)
{
    const struct prints all = prints_of_secret(secret);
    const bool own = task_uses_secret(task_root(task), secret->name);
    AUTO_FREE char *label = text_format("secret %s", secret->name); /* no credential's name */
    struct prints told = {0};

    for (size_t i = 0; i < all.count; i++)
        if (own || all.at[i].len >= FOREIGN_LEN_MIN)
            told.at[told.count++] = all.at[i];
    add_entry(entries, task, label, secret, &told);
}

static void add_minted(json_t *entries, const struct task *task,
                       const struct tracked_credential *tracked)
{
    add_entry(entries, task, tracked->facts.name,
              catalog_find_secret(task->keeper, tracked->facts.about.secret), &tracked->prints);
}

json_t *mask_list(struct task *task)
{
    struct keeper *keeper = task->keeper;
    const struct list *members = group_members(&keeper->credentials_by_id, task_root(task)->id);
    json_auto_t *entries = json_object();

    LIST_EACH (entry, &keeper->secrets, secret_entry, node)
        add_static(entries, task, entry->secret);
    LIST_EACH (member, members, group_member, node)
        add_minted(entries, task, member->tracked);
    return json_pack("{s:s, s:O}", "key", prints_key(), "credentials", entries);
}

void mask_list_update(const struct tracked_credential *tracked, bool dead)
{
    const struct tracked_facts *facts = &tracked->facts;
    struct task *root = task_find(tracked->keeper, facts->ancestors[facts->ancestor_count - 1]);

    for (struct task *task = root; task; task = task_next_within(task, root)) {
        if (!task->link)
            continue;
        json_auto_t *entries = dead ? json_pack("{s:n}", facts->name) : json_object();
        if (!dead)
            add_minted(entries, task, tracked);
        link_send(task->link,
                  json_pack("{s:s, s:{s:O}}", "op", "mask", "mask", "credentials", entries));
    }
}
