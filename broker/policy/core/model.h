/* TRANSITION: what review/past_request.c still uses. */
#pragma once

#include "base/text.h"
#include "broker/policy/policy.h"

static inline bool put(json_t *object, const char *key, json_t *value, struct err *err)
{
    (void)err;
    json_object_set_new(object, key, value);
    return true;
}
