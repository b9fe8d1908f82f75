/* The data key, and the broker's identity: its id and its signing key. A rotation stands between
 * store_begin and store_commit, and is followed by store_truncate_wal. */
#pragma once

#include "store/store.h"

const char *store_broker_id(const struct store *store);
/* {"broker", "key_id", "public_key"} of the current signing key. */
json_t *store_public_key(const struct store *store);
/* The same with "format", for the records that a log can begin with. By that, a verifier knows that
 * the store must have a signed head, whatever format its file claims. */
json_t *store_identity(const struct store *store);

/* Puts every row under a new data key, which all slots then open. It needs none of their keys. */
MUST_USE bool data_key_rotate(struct store *store, struct err *err);
/* Appends `record` with the new key and the old key's signature of it, between a checkpoint by
 * the old key and one by the new. */
MUST_USE bool signing_key_rotate(struct store *store, json_t *record, struct err *err);

/* For store/ only. */

enum { MAC_SIZE = 32 };

MUST_USE bool keys_allocate(struct store *store, struct err *err);
void keys_derive(struct keys *keys);
/* A MAC under the data key. `purpose` keeps the uses apart. */
void keys_mac(const struct keys *keys, const char *purpose, struct reader message,
              uint8_t out[MAC_SIZE]);
/* Set a new broker id or signing key in memory; identity_save then writes both. */
void identity_new_broker(struct store *store);
void identity_new_signing_key(struct store *store);
MUST_USE bool identity_save(struct store *store, struct err *err);
/* Appends a record with store_identity's members, and a checkpoint. The last two may be NULL. */
MUST_USE bool identity_record(struct store *store, const char *event, const char *previous_broker,
                              const char *reason, struct err *err);
/* Reads the public facts, and with keys also the signing key, which they must agree with. */
MUST_USE bool identity_load(struct store *store, struct err *err);
/* Ed25519 under the signing key, in base64. */
json_t *keys_sign(const struct keys *keys, const struct buf *message);
/* Keys as base64. The text must hold exactly `len` bytes. */
json_t *key_to_json(const uint8_t *key, size_t len);
MUST_USE bool key_from_text(const char *text, uint8_t *key, size_t len);
