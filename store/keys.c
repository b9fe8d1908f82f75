#include "store/keys.h"

#include "base/text.h"
#include "store/chain.h"
#include "store/db.h"
#include "store/leases.h"
#include "store/slots.h"
#include "store/vault.h"

#include <stdio.h>
#include <unistd.h>

enum { SUBKEY_VAULT = 1, SUBKEY_MAC = 2, BROKER_ID_BYTES = 8 };

bool keys_allocate(struct store *store, struct err *err)
{
    store->keys = allocated(sodium_allocarray(2, sizeof *store->keys));
    store->durable_keys = store->keys + 1;
    /* sodium_malloc carries on in silence if it cannot lock. */
    if (sodium_mlock(store->keys, 2 * sizeof *store->keys) != 0)
        return err_errno(err, "cannot lock the data key in memory") ||
               err_hint(err, "raise the limit on locked memory: `ulimit -l`, or LimitMEMLOCK=");
    return true;
}

void keys_derive(struct keys *keys)
{
    (void)crypto_kdf_derive_from_key(keys->vault, KEY_SIZE, SUBKEY_VAULT, "chitdata", keys->data);
    (void)crypto_kdf_derive_from_key(keys->mac, KEY_SIZE, SUBKEY_MAC, "chitdata", keys->data);
}

void keys_mac(const struct keys *keys, const char *purpose, struct reader message,
              uint8_t out[MAC_SIZE])
{
    crypto_generichash_state state;

    (void)crypto_generichash_init(&state, keys->mac, sizeof keys->mac, MAC_SIZE);
    (void)crypto_generichash_update(&state, (const uint8_t *)purpose, strlen(purpose) + 1);
    (void)crypto_generichash_update(&state, message.at, message.left);
    (void)crypto_generichash_final(&state, out, MAC_SIZE);
    sodium_memzero(&state, sizeof state);
}

bool data_key_rotate(struct store *store, struct err *err)
{
    const struct keys *old = store->durable_keys;

    randombytes_buf(store->keys->data, sizeof store->keys->data);
    keys_derive(store->keys);
    store->must_scrub = true;
    return vault_reseal(store, old, err) && leases_reseal(store, old, err) &&
           slots_rewrap(store, err);
}

json_t *key_to_json(const uint8_t *key, size_t len)
{
    AUTO(buf) text = {0};

    buf_add_base64(&text, key, len, BASE64_PADDED);
    return json_string(buf_text(&text));
}

bool key_from_text(const char *text, uint8_t *key, size_t len)
{
    size_t got = 0;

    return text &&
           sodium_base642bin(key, len, text, strlen(text), NULL, &got, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           got == len;
}

const char *store_broker_id(const struct store *store)
{
    return store->state.broker;
}

json_t *store_public_key(const struct store *store)
{
    const uint8_t *key = store->state.public_key;
    uint8_t hash[crypto_hash_sha256_BYTES];
    char id[KEY_ID_SIZE];

    (void)crypto_hash_sha256(hash, key, crypto_sign_PUBLICKEYBYTES);
    (void)sodium_bin2hex(id, sizeof id, hash, (sizeof id - 1) / 2);
    return json_pack("{s:s, s:s, s:o}", "broker", store->state.broker, "key_id", id, "public_key",
                     key_to_json(key, crypto_sign_PUBLICKEYBYTES));
}

json_t *store_identity(const struct store *store)
{
    json_t *identity = store_public_key(store);

    json_object_set_new(identity, "format", json_integer(STORE_FORMAT));
    return identity;
}

json_t *keys_sign(const struct keys *keys, const struct buf *message)
{
    uint8_t signature[crypto_sign_BYTES];

    (void)crypto_sign_detached(signature, NULL, (const uint8_t *)message->data, message->len,
                               keys->signing);
    return key_to_json(signature, sizeof signature);
}

void identity_new_broker(struct store *store)
{
    uint8_t bytes[BROKER_ID_BYTES];
    char hex[2 * sizeof bytes + 1];

    randombytes_buf(bytes, sizeof bytes);
    (void)snprintf(store->state.broker, sizeof store->state.broker, "b-%s",
                   sodium_bin2hex(hex, sizeof hex, bytes, sizeof bytes));
}

void identity_new_signing_key(struct store *store)
{
    (void)crypto_sign_keypair(store->state.public_key, store->keys->signing);
}

bool identity_save(struct store *store, struct err *err)
{
    json_auto_t *facts = store_public_key(store);
    json_auto_t *sealed = json_pack("{s:s, s:o}", "broker", store->state.broker, "key",
                                    key_to_json(store->keys->signing, sizeof store->keys->signing));

    store->must_scrub = true;
    return sealed_put(store, "key", "signing", sealed, err) &&
           fact_put(store, "broker", store->state.broker, err) &&
           fact_put(store, "public_key", json_get_string(facts, "public_key"), err);
}

bool identity_record(struct store *store, const char *event, const char *previous_broker,
                     const char *reason, struct err *err)
{
    json_auto_t *record =
        json_pack("{s:s, s:I, s:s*, s:s*}", "event", event, "uid", (json_int_t)getuid(),
                  "previous_broker", previous_broker, "reason", reason);

    json_object_update_new(record, store_identity(store));
    return audit_append(store, record, err) && audit_checkpoint(store, NULL, err);
}

static bool load_signing_key(struct store *store, struct err *err)
{
    uint8_t public_key[crypto_sign_PUBLICKEYBYTES];
    json_auto_t *sealed = NULL;

    if (!sealed_get(store, "key", "signing", &sealed, err))
        return false;
    if (!key_from_text(json_get_string(sealed, "key"), store->keys->signing,
                       sizeof store->keys->signing) ||
        crypto_sign_ed25519_sk_to_pk(public_key, store->keys->signing) != 0 ||
        sodium_memcmp(public_key, store->state.public_key, sizeof public_key) != 0 ||
        !text_equal(json_get_string(sealed, "broker"), store->state.broker))
        return err_set(err, ERR_DAMAGED, DAMAGED_HINT,
                       "the broker id or the public key in %s was edited", store->path);
    return true;
}

bool identity_load(struct store *store, struct err *err)
{
    struct state *state = &store->state;
    AUTO(buf) broker = {0};
    AUTO(buf) key = {0};

    if (!fact_get(store, "broker", &broker, err) || !fact_get(store, "public_key", &key, err))
        return false;
    if (!text_is_name(buf_text(&broker)) || broker.len >= sizeof state->broker ||
        !key_from_text(buf_text(&key), state->public_key, sizeof state->public_key))
        return err_set(err, ERR_DAMAGED, DAMAGED_HINT, "%s has no valid broker id and public key",
                       store->path);
    memcpy(state->broker, broker.data, broker.len + 1);
    return !store->keys || load_signing_key(store, err);
}

bool signing_key_rotate(struct store *store, json_t *record, struct err *err)
{
    AUTO(buf) message = {0};

    if (!audit_checkpoint(store, NULL, err))
        return false;
    json_auto_t *old_key = store_public_key(store);
    identity_new_signing_key(store);
    json_auto_t *new_key = store_public_key(store);
    /* The old key vouches for the new one, at the place of the next record. */
    chain_add_statement(&message, store, "chit-key-v1", json_get_string(new_key, "public_key"));
    json_object_update(record, new_key);
    json_object_set(record, "old_key_id", json_object_get(old_key, "key_id"));
    json_object_set_new(record, "signature", keys_sign(store->durable_keys, &message));
    return identity_save(store, err) && audit_append(store, record, err) &&
           audit_checkpoint(store, NULL, err);
}
