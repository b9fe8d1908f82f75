/* The secrets and templates, held in memory as the vault has them. */
#include "broker/keeper/task.h"

#include "base/log.h"
#include "broker/providers/provider.h"

#include <stdlib.h>

static void warn_of_templates(const struct keeper *keeper)
{
    const char *name;
    json_t *document;

    json_object_foreach (keeper->templates, name, document) {
        json_t *warning = template_syntax_warning(document);

        if (warning)
            log_event(LOG_LEVEL_WARNING, "template.warning",
                      json_pack("{s:s, s:o}", "template", name, "message", warning));
    }
}

bool catalog_load(struct keeper *keeper, struct err *err)
{
    keeper->builtins = template_builtins();
    keeper->pauses = json_object();
    keeper->ended = json_object();
    if (!keeper->builtins || !keeper->pauses || !keeper->ended)
        return err_no_memory(err);
    if (!vault_load(keeper->store, VAULT_SECRET, &keeper->secrets, err) ||
        !vault_load(keeper->store, VAULT_TEMPLATE, &keeper->templates, err))
        return false;
    warn_of_templates(keeper);
    return true;
}

static void suggest(json_t *table, const char *name, struct err *err)
{
    AUTO_FREE const char **names = calloc(json_object_size(table) + 1, sizeof *names);
    size_t count = 0;

    for (void *at = json_object_iter(table); names && at; at = json_object_iter_next(table, at))
        names[count++] = json_object_iter_key(at);
    const char *nearest = names ? text_nearest(name, names) : NULL;
    if (nearest)
        err_hint(err, "did you mean '%s'?", nearest);
}

json_t *catalog_template(const struct keeper *keeper, const char *name, struct err *err)
{
    json_t *document = json_object_get(keeper->templates, name);

    if (document || (document = json_object_get(keeper->builtins, name)))
        return document;
    err_set(err, ERR_NOT_FOUND,
            "see `chit template list`, or add it with `chit template apply FILE`",
            "there is no template '%.64s'", name);
    suggest(keeper->builtins, name, err);
    suggest(keeper->templates, name, err);
    return NULL;
}

json_t *catalog_secret(const struct keeper *keeper, const char *name, struct err *err)
{
    json_t *secret = json_object_get(keeper->secrets, name);

    if (secret)
        return secret;
    err_set(err, ERR_NOT_FOUND, "see `chit secret list`", "there is no secret '%.64s'", name);
    suggest(keeper->secrets, name, err);
    return NULL;
}

json_t *grant_secret(const struct grant *grant)
{
    return json_object_get(grant->task->keeper->secrets, grant->terms->secret);
}

const struct provider *secret_provider(const json_t *secret, struct err *err)
{
    if (secret)
        return provider_find(json_get_string(secret, "kind"), err);
    err_set(err, ERR_NOT_FOUND, "add it again with `chit secret add`", "the secret is gone");
    return NULL;
}

struct row_change {
    enum vault_kind kind;
    const char *name;
    const json_t *value;
};

static bool change_row(struct store *store, void *context, struct err *err)
{
    const struct row_change *row = context;

    return row->value ? vault_put(store, row->kind, row->name, row->value, err)
                      : vault_delete(store, row->kind, row->name, err);
}

bool catalog_change(struct keeper *keeper, enum vault_kind kind, const char *name, json_t *value,
                    json_t *record, struct err *err)
{
    json_t *table = kind == VAULT_SECRET ? keeper->secrets : keeper->templates;
    struct row_change row = {kind, name, value};

    if (!record)
        return err_no_memory(err);
    if (!journal_transact(keeper, change_row, &row, record, err))
        return false;
    return (value ? json_object_set(table, name, value) : json_object_del(table, name)) == 0 ||
           err_no_memory(err);
}
