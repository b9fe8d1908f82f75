#include "broker/keeper/model/consent.h"

#include "base/json_put.h"

#include <stdlib.h>

struct consent consent_of(const char *approval, const char *approver)
{
    return (struct consent){xstrdup(approval), xstrdup(approver)};
}

void consent_drop(struct consent *consent)
{
    free(MOVE(consent->approval));
    free(MOVE(consent->approver));
}

void consent_put(struct buf *out, const struct consent *consent)
{
    json_put_string(out, "approval", consent->approval);
    json_put_string(out, "approver", consent->approver);
}
