#include "broker/gateway/body/mask_known.h"

#include "broker/gateway/http/http_stream.h"

static json_t *known; /* {"grants", "prints"} by name */
static bool incomplete;

void mask_known_apply(struct mask *mask, const char *grant)
{
    mask_forget_others(mask);
    mask->failed |= incomplete;
    for (void *at = json_object_iter(known); at; at = json_object_iter_next(known, at)) {
        const json_t *entry = json_object_iter_value(at);
        const json_t *prints = json_object_get(entry, "prints");

        if (!json_has_string(json_object_get(entry, "grants"), grant))
            continue;
        for (size_t i = 0; i < json_array_size(prints); i++) {
            struct fingerprint print;

            if (fingerprint_read(json_array_get(prints, i), &print))
                mask_add_other(mask, &print);
            else
                mask->failed = true;
        }
    }
}

void mask_known_update(const json_t *list)
{
    const char *key = json_get_string(list, "key"), *name;
    json_t *entry;

    if (!list)
        return;
    if (key) {
        fingerprint_set_key(key);
        json_decref(known);
        known = json_object();
        incomplete = false;
    }
    json_object_foreach (json_object_get(list, "credentials"), name, entry) {
        if (json_is_null(entry))
            (void)json_object_del(known, name);
        else
            incomplete |= json_object_set(known, name, entry) != 0;
    }
    for (struct client *client = clients_first(); client; client = TAILQ_NEXT(client, entry)) {
        struct exchange *exchange = client->exchange;

        if (exchange && exchange->phase == PHASE_FORWARDING)
            mask_known_apply(&exchange->transfer.mask,
                             json_get_string(exchange->transfer.use, "grant"));
    }
}
