#include "broker/keeper/model/prints.h"

#include "base/json.h"
#include "broker/keeper/journal/journal.h"

#include <sodium.h>
#include <stdio.h>
#include <sys/param.h>

#define KEY_ROW "mask"

enum { KEY_BYTES = 32 };

static char key[2 * KEY_BYTES + 1];

/* The key lasts as long as the vault, a restore included. Fingerprints in it thus stay good, and a
 * gateway learns no more of a credential's rolling hash by asking again after a restart. */
void prints_open(const json_t *rows)
{
    const char *stored = json_get_string(json_object_get(rows, KEY_ROW), "key");
    uint8_t bytes[KEY_BYTES];

    if (stored) {
        (void)snprintf(key, sizeof key, "%s", stored);
    } else {
        randombytes_buf(bytes, sizeof bytes);
        sodium_bin2hex(key, sizeof key, bytes, sizeof bytes);
        journal_keep_row(VAULT_BROKER, KEY_ROW, json_pack("{s:s}", "key", key));
    }
    fingerprint_set_key(key);
}

const char *prints_key(void)
{
    return key;
}

struct prints prints_of_credential(const struct credential *credential)
{
    const char *parts[] = {credential->token, credential->secret_access_key,
                           credential->session_token};
    struct prints prints = {0};

    for (size_t i = 0; i < COUNT(parts); i++) {
        prints.at[prints.count] = fingerprint_of(parts[i] ?: "");
        prints.count += prints.at[prints.count].len > 0;
    }
    return prints;
}

struct prints prints_of_secret(const struct secret *secret)
{
    const struct credential credential = secret_credential(secret);
    struct prints prints = prints_of_credential(&credential);

    prints_add_stored(&prints, secret->former);
    return prints;
}

void prints_keep_former(const struct secret *old, struct secret *rotated)
{
    struct prints former = prints_of_secret(old);

    if (!former.count)
        return;
    former.count = MIN(former.count, FORMER_VALUES_MAX);
    json_decref(rotated->former);
    rotated->former = prints_write(&former);
}

json_t *prints_write(const struct prints *prints)
{
    json_t *list = json_array();

    for (size_t i = 0; i < prints->count; i++)
        json_array_append_new(list, fingerprint_write(&prints->at[i]));
    return list;
}

void prints_add_stored(struct prints *prints, const json_t *stored)
{
    for (size_t i = 0; i < json_array_size(stored) && prints->count < PRINTS_MAX; i++)
        prints->count += fingerprint_read(json_array_get(stored, i), &prints->at[prints->count]);
}
