#include "broker/cli/cmd_audit_ship.h"

#include "broker/audit/ship.h"
#include "broker/cli/audit_cli.h"
#include "broker/cli/which_broker.h"

#include <inttypes.h>

enum { CONFLICT_TRIES = 5 };

static bool ship_forever(struct shipper *shipper, struct err *err)
{
    struct rounds rounds = {0};
    struct shipment total = {0};

    while (rounds_wait(&rounds, shipper_round(shipper, &total, err) ? NULL : err))
        continue;
    return false;
}

bool run_audit_ship(struct args *args, struct err *err)
{
    const char *url = args_value(args, "to");
    const struct settings *settings;
    AUTO(shipper) *shipper = NULL;
    struct shipment total = {0};

    if (!url)
        return err_set(err, ERR_USAGE, "add --to postgresql://USER@HOST/DATABASE",
                       "the fleet's log is not named");
    if (!cli_settings(&settings, err))
        return false;
    const struct ship_order order = {
        .socket = settings->admin_socket,
        .database = knows_store(settings) ? settings->database : NULL,
        .url = url,
        .archives = args_values(args, "archive"),
        .skip_archived = args_has(args, "skip-archived"),
    };
    if (!shipper_new(&order, &shipper, err))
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
