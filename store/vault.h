/* The vault: JSON values, each encrypted and bound to its kind and name. An edited or swapped row
 * is ERR_DAMAGED, and the message names it. A restore drops tasks, counters and leases. */
#pragma once

#include "store/store.h"

enum vault_kind {
    VAULT_SECRET,
    VAULT_TEMPLATE,
    VAULT_TASK,
    VAULT_COUNTERS,
    VAULT_CREDENTIAL,
    VAULT_BROKER
};

MUST_USE bool vault_put(struct store *store, enum vault_kind kind, const char *name,
                        const json_t *value, struct err *err);
/* A missing row is no error. */
MUST_USE bool vault_delete(struct store *store, enum vault_kind kind, const char *name,
                           struct err *err);
/* An object of all rows of a kind, by name, in the order of their names. */
MUST_USE bool vault_load(struct store *store, enum vault_kind kind, json_t **out, struct err *err);

/* For store/ only. These name a kind by its text, since the store has kinds of its own. */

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
