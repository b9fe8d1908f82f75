/* Copies this host's chain to the fleet's log, exactly once.
 *
 * The shipper keeps no state of its own: the newest central record says where to go on, and the
 * primary key refuses a second copy. It checks the local chain from its start and compares that
 * record with the local one, which by the hashes compares all before it too. */
#pragma once

#include "broker/audit/source.h"

struct shipper;

struct ship_order {
    const char *socket, *database; /* as for source_local */
    const char *url;
    const json_t *archives; /* paths, besides those that the records name; may be NULL */
    bool skip_archived;     /* a first shipment may start after archives that are gone */
};

/* Borrows what the order points to. It needs neither the broker nor the server to be up. */
MUST_USE bool shipper_new(const struct ship_order *order, struct shipper **out, struct err *err);
void shipper_drop(struct shipper **slot);

struct shipment {
    int64_t records; /* added to by each round */
    int64_t through; /* the local seq that the fleet's log has reached */
};

/* Ships all that is new. After ERR_UNAVAILABLE or ERR_CONFLICT, just call it again; ERR_DAMAGED
 * means that the local history is damaged or differs from what was shipped. */
MUST_USE bool shipper_round(struct shipper *shipper, struct shipment *total, struct err *err);
