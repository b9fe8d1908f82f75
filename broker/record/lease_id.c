#include "broker/record/lease_id.h"

#include "broker/record/record.h"

#include <inttypes.h>
#include <stdio.h>

struct short_text lease_id_format(int64_t number)
{
    struct short_text id;

    (void)snprintf(id.text, sizeof id.text, "l-%" PRId64, number);
    return id;
}

int64_t lease_id_parse(const char *id)
{
    struct reader in = reader_of_text(id);
    uint64_t number = 0;

    if (!reader_skip(&in, "l-") || !reader_number(&in, 10, RECORD_SEQ_MAX, &number) || in.left)
        return 0;
    return (int64_t)number;
}
