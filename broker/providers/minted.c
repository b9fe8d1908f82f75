#include "broker/providers/minted.h"

struct minted *minted_copy(const struct minted *from)
{
    if (!from)
        return NULL;
    struct minted *minted = NEW(minted);

    *minted = *from;
    minted->arena = (struct arena){0};
    minted->credential = credential_copy(&minted->arena, &from->credential);
    minted->upstream_id = arena_text(&minted->arena, from->upstream_id);
    minted->handle = json_deep_copy(from->handle);
    minted->unknown = json_deep_copy(from->unknown);
    return minted;
}

void minted_drop(struct minted **slot)
{
    struct minted *minted = MOVE(*slot);

    if (!minted)
        return;
    json_decref(minted->handle);
    json_decref(minted->unknown);
    arena_drop(&minted->arena);
    free(minted);
}

void minted_strip(struct minted **slot)
{
    AUTO(minted) *old = *slot;

    if (!old)
        return;
    old->credential = (struct credential){0};
    json_decref(MOVE(old->handle));
    *slot = minted_copy(old);
}

struct minted *minted_read(const json_t *object)
{
    static const char *const known[] = {"credential", "expires_at",  "revocable",      "revoked",
                                        "handle",     "upstream_id", "outlives_revoke"};
    json_auto_t *unknown = json_deep_copy(object);

    if (!object)
        return NULL;
    for (size_t i = 0; i < COUNT(known); i++)
        json_object_del(unknown, known[i]);
    return minted_copy(&(struct minted){
        .credential = credential_read(json_object_get(object, "credential")),
        .expires_at = json_get_integer(object, "expires_at"),
        .revocable = json_get_bool(object, "revocable"),
        .revoked = json_get_bool(object, "revoked"),
        .handle = json_object_get(object, "handle"),
        .upstream_id = json_get_string(object, "upstream_id"),
        .outlives_revoke = json_get_bool(object, "outlives_revoke"),
        .unknown = json_object_size(unknown) ? unknown : NULL,
    });
}

json_t *minted_write(const struct minted *minted)
{
    if (!minted)
        return NULL;
    json_t *object = allocated(json_pack(
        "{s:o*, s:I, s:b, s:O*, s:s*, s:o*}", "credential", credential_write(&minted->credential),
        "expires_at", (json_int_t)minted->expires_at, minted->revoked ? "revoked" : "revocable",
        minted->revoked || minted->revocable, "handle", minted->handle, "upstream_id",
        minted->upstream_id, "outlives_revoke", minted->outlives_revoke ? json_true() : NULL));

    json_object_update_missing(object, minted->unknown);
    return object;
}
