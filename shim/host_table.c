#include "shim/host_table.h"

#include "base/json.h"

static json_t *addresses; /* by name */
static json_t *names;     /* in the order of their addresses */

uint32_t host_table_address(const char *name)
{
    if (!names) {
        addresses = json_object();
        names = json_array();
    }
    if (!json_object_get(addresses, name) && json_array_size(names) < HOSTS_MAX) {
        json_array_append_new(names, json_text(name));
        json_object_set_new(addresses, name,
                            json_integer(HOSTS_NETWORK + (json_int_t)json_array_size(names)));
    }
    return (uint32_t)json_integer_value(json_object_get(addresses, name));
}

const char *host_table_name(uint32_t address)
{
    return json_string_value(json_array_get(names, address - HOSTS_NETWORK - 1));
}
