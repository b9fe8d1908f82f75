#include "broker/gateway/net/address.h"

#include "base/base.h"

#include <netinet/in.h>

struct network {
    uint8_t start[16];
    unsigned bits;
};

static bool contains(const struct network *network, const uint8_t *address)
{
    unsigned whole = network->bits / 8, part = network->bits % 8;

    return memcmp(network->start, address, whole) == 0 &&
           (part == 0 || (network->start[whole] ^ address[whole]) >> (8 - part) == 0);
}

static bool ipv4_is_public(const uint8_t *address)
{
    static const struct network special[] = {
        {{0}, 8},
        {{10}, 8},
        {{100, 64}, 10},
        {{127}, 8},
        {{168, 63, 129, 16}, 32}, /* Azure's host agent */
        {{169, 254}, 16},
        {{172, 16}, 12},
        {{192, 0, 0}, 24},
        {{192, 168}, 16},
        {{198, 18}, 15},
        {{224}, 3},
    };

    for (size_t i = 0; i < COUNT(special); i++)
        if (contains(&special[i], address))
            return false;
    return true;
}

static bool ipv6_is_public(const uint8_t *address)
{
    static const struct network mapped = {{[10] = 0xFF, 0xFF}, 96},
                                nat64 = {{0, 0x64, 0xFF, 0x9B}, 96}, six_to_four = {{0x20, 2}, 16},
                                teredo = {{0x20, 1}, 32}, global = {{0x20}, 3};

    if (contains(&mapped, address) || contains(&nat64, address))
        return ipv4_is_public(address + 12);
    if (contains(&six_to_four, address))
        return ipv4_is_public(address + 2);
    return contains(&global, address) && !contains(&teredo, address);
}

bool address_is_public(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ipv4_is_public((const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr);
    return address->sa_family == AF_INET6 &&
           ipv6_is_public(((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr);
}
