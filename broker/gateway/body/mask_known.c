#include "broker/gateway/body/mask_known.h"

#include "base/list.h"
#include "base/text.h"

struct known_entry {
    struct list node;
    struct arena arena;
    const char *name;
    const char **grants; /* NULL-ended */
    const struct fingerprint *prints;
    size_t print_count;
};

static struct list known;

static void add(const struct known_credential *credential)
{
    struct known_entry *added = NEW(known_entry);
    struct reader prints =
        reader_of(credential->prints.at, credential->prints.count * sizeof *added->prints);

    added->name = arena_text(&added->arena, credential->name);
    added->grants = arena_alloc(&added->arena, credential->grants.count + 1, sizeof(char *));
    for (size_t i = 0; i < credential->grants.count; i++)
        added->grants[i] = arena_text(&added->arena, credential->grants.at[i]);
    added->prints = (void *)arena_copy(&added->arena, prints);
    added->print_count = credential->prints.count;
    list_append(&known, &added->node);
}

static bool names(const struct routing *routing, const char *name)
{
    for (size_t i = 0; i < routing->known.count; i++)
        if (text_equal(routing->known.at[i].name, name))
            return true;
    return false;
}

void mask_known_update(const struct routing *routing, bool whole)
{
    LIST_EACH (entry, &known, known_entry, node) {
        if (!whole && !names(routing, entry->name))
            continue;
        list_remove(&entry->node);
        arena_drop(&entry->arena);
        free(entry);
    }
    for (size_t i = 0; i < routing->known.count; i++)
        if (routing->known.at[i].prints.count)
            add(&routing->known.at[i]);
}

void mask_known_apply(struct mask *mask, const char *grant)
{
    mask_forget_others(mask);
    LIST_EACH (credential, &known, known_entry, node) {
        const char **at = credential->grants;

        while (*at && !text_equal(*at, grant))
            at++;
        for (size_t i = 0; *at && i < credential->print_count; i++)
            mask_add_other(mask, &credential->prints[i]);
    }
}
