/* chit audit ship */
#include "broker/cli/audit_cli.h"

#include "broker/audit/ship.h"

#include <inttypes.h>

enum { CONFLICT_TRIES = 5 };

static bool ship_forever(struct shipper *shipper, struct err *err)
{
    struct follower follower = {0};
    struct shipment total = {0};

    while (follower_wait(&follower, shipper_round(shipper, &total, err) ? NULL : err))
        continue;
    return false;
}

bool run_audit_ship(struct args *args, struct err *err)
{
    const char *url = args_value(args, "to");
    AUTO(source) *local = NULL;
    AUTO(shipper) *shipper = NULL;
    struct shipment total = {0};

    if (!url)
        return err_set(err, ERR_USAGE, "add --to postgresql://USER@HOST/DATABASE",
                       "the fleet's log is not named");
    if (!cli_audit_source(args, &local, err) ||
        (!args_has(args, "archive") && !source_add_archives(&local, NULL, err)) ||
        !shipper_new(local, url, args_has(args, "skip-archived"), &shipper, err))
        return false;
    if (args_has(args, "follow"))
        return ship_forever(shipper, err);
    (void)cli_audit_sign();
    /* The last write of a shipper that was killed may still land, and take our rows. */
    for (int tries = 1; !shipper_round(shipper, &total, err); tries++)
        if (err->code != ERR_CONFLICT || tries == CONFLICT_TRIES)
            return false;
    json_auto_t *done = json_pack("{s:I, s:I}", "shipped", (json_int_t)total.records, "through",
                                  (json_int_t)total.through);
    return print_outcome(args, done, err,
                         "Shipped %" PRId64
                         " records; the fleet's log has all through record %" PRId64 ".",
                         total.records, total.through);
}
