/* Gives each name that is looked up a loopback address of its own, for as long as the shim runs.
 * Addresses are in host byte order. */
#pragma once

#include "base/base.h"

enum {
    HOSTS_NETWORK = 0x7F4D0000, /* 127.77.0.0/16 */
    HOSTS_MAX = 0xFFFE,
};

/* 0 if the name is new and the table is full. */
uint32_t host_table_address(const char *name);
/* NULL if no name has this address. */
const char *host_table_name(uint32_t address);
