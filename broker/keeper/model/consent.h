/* A person's yes to an approval, as the records of what it allowed name it. */
#pragma once

#include "base/buf.h"

/* Zeroed, nobody has said yes. */
struct consent {
    char *approval, *approver;
};

struct consent consent_of(const char *approval, const char *approver);
void consent_drop(struct consent *consent);
/* Adds its two members to a record, if it has been given. */
void consent_put(struct buf *out, const struct consent *consent);
