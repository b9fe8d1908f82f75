/* TRANSITION: for the keeper, until it includes broker/record/ itself. */
#pragma once

#include "broker/audit/source_local.h"
#include "broker/record/lease_id.h"
#include "broker/record/record.h"

#define record_is(record, name) ((record)->readable && reader_is((record)->event, name))
#define lease_number lease_id_parse
#define source_open_local(socket, database, out, err) (*(out) = source_local(socket, database))
