/* Answers one DNS query (RFC 1035). Every host name exists, and has one record: its IPv4 address.
 */
#pragma once

#include "base/buf.h"

/* Gives the address, in host byte order, of a name in lower case; or 0 if there can be none now. */
typedef uint32_t dns_lookup_fn(const char *name);

/* Appends the reply, which always fits a datagram of 512 bytes. False if none is due. */
MUST_USE bool dns_answer(struct reader query, dns_lookup_fn *lookup, struct buf *reply);
