/* Vault rows by the name of their kind, which includes the kinds that only the store uses. store.h
 * declares the public functions. */
#pragma once

#include "store/handle.h"

MUST_USE bool sealed_put(struct store *store, const char *kind, const char *name,
                         const json_t *value, struct err *err);
/* A missing row is ERR_DAMAGED. */
MUST_USE bool sealed_get(struct store *store, const char *kind, const char *name, json_t **out,
                         struct err *err);
MUST_USE bool sealed_delete(struct store *store, const char *kind, const char *name,
                            struct err *err);
/* Encrypts every row, which is under `old`, under the current keys. */
MUST_USE bool vault_reseal(struct store *store, const struct keys *old, struct err *err);
/* Writes the vault and the slots into fresh pages. */
MUST_USE bool vault_rewrite(struct store *store, struct err *err);
/* Decrypts every row. */
MUST_USE bool vault_check(struct store *store, struct err *err);
