#include "broker/gateway/body/mask_known.h"

#include "base/arena.h"
#include "base/list.h"
#include "base/text.h"

#include <stdlib.h>

struct known_credential {
    struct list node;
    struct arena arena;
    const char *name;
    const char **grants; /* NULL-ended */
    struct fingerprint *prints;
    size_t print_count;
};

static struct list known;

void mask_known_add(const char *name, const char *const *grants, size_t grant_count,
                    const struct fingerprint *prints, size_t print_count)
{
    struct known_credential *added = NEW(known_credential);

    added->name = arena_text(&added->arena, name);
    added->grants = arena_alloc(&added->arena, grant_count + 1, sizeof *grants);
    for (size_t i = 0; i < grant_count; i++)
        added->grants[i] = arena_text(&added->arena, grants[i]);
    added->prints = arena_alloc(&added->arena, print_count, sizeof *prints);
    for (; added->print_count < print_count; added->print_count++)
        added->prints[added->print_count] = prints[added->print_count];
    list_append(&known, &added->node);
}

void mask_known_remove(const char *name)
{
    LIST_EACH (credential, &known, known_credential, node) {
        if (name && !text_equal(credential->name, name))
            continue;
        list_remove(&credential->node);
        arena_drop(&credential->arena);
        free(credential);
    }
}

void mask_known_apply(struct mask *mask, const char *grant)
{
    mask_forget_others(mask);
    LIST_EACH (credential, &known, known_credential, node) {
        const char **at = credential->grants;

        while (*at && !text_equal(*at, grant))
            at++;
        for (size_t i = 0; *at && i < credential->print_count; i++)
            mask_add_other(mask, &credential->prints[i]);
    }
}
