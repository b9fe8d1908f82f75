/* The outcome of a mint: a credential, and what is known of its end. */
#pragma once

#include "broker/wire/credential.h"

struct minted {
    struct credential credential; /* none after minted_strip */
    int64_t expires_at;      /* Unix ms after which it no longer works; 0 if never or unknown */
    bool revocable;          /* its provider's `revoke` can kill it */
    bool outlives_revoke;    /* even once revoked, it counts as usable until it expires */
    bool revoked;            /* it is revoked, but may work until `expires_at` */
    json_t *handle;          /* what else its provider needs to revoke it, or NULL */
    const char *upstream_id; /* by which the upstream's log knows it, or NULL; no secret */
    json_t *unknown;         /* members of its row that another version wrote, or NULL */
    struct arena arena;
};

/* A deep copy, also of a struct on the stack that only borrows. NULL gives NULL. */
struct minted *minted_copy(const struct minted *from);
void minted_drop(struct minted **slot);
/* Wipes the credential and the handle, for when only the date matters. Accepts NULL. */
void minted_strip(struct minted **slot);

/* The form in a credential's vault row. For both, NULL gives NULL. */
struct minted *minted_read(const json_t *object);
json_t *minted_write(const struct minted *minted);
