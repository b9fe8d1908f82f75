#include "shim/host_ports.h"

#include "base/api.h"
#include "base/clock.h"
#include "base/json.h"
#include "shim/forward.h"
#include "shim/loopback.h"
#include "shim/own_task.h"
#include "shim/tool_setup.h"

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    /* The shim forwards nothing meanwhile, and a resolver asks again after five seconds. */
    LISTING_WAIT_MS = 2 * SECOND_MS,
};

/* A port that is taken is the shim's own from an earlier look-up, or a server's of the command. */
static void open_port(uint32_t address, unsigned port)
{
    const int listener = loopback_listen(SOCK_STREAM, address, port);

    if (listener >= 0)
        forward_transparently(listener);
}

/* A loose match is harmless: the gateway judges each connection. */
static bool may_name(const char *pattern, const char *name)
{
    struct reader rest = reader_of_text(name);

    return pattern[0] == '*' ? reader_chop(&rest, pattern + 1) : reader_is(rest, pattern);
}

static void open_granted(const json_t *grants, const char *name, uint32_t address)
{
    struct authority origin;

    JSON_EACH (i, grant, grants)
        for (size_t n = 0; grant_origin(grant, n); n++)
            if (url_authority(grant_origin(grant, n), &origin) && may_name(origin.host, name))
                open_port(address, origin.port);
}

void host_ports_open(const char *name, uint32_t address)
{
    static json_t *listing; /* the last that the broker gave */
    AUTO(api_reply) reply = {0};
    json_t *fresh;

    if (api_send_within(LISTING_WAIT_MS, task_paths()->socket, "GET", "/v1/grants", NULL, &reply,
                        IGNORE_ERR) &&
        api_parse(&reply, &fresh, IGNORE_ERR)) {
        json_decref(listing);
        listing = fresh;
    }
    open_port(address, PORT_HTTP);
    open_port(address, PORT_HTTPS);
    open_granted(json_object_get(listing, "grants"), name, address);
    open_granted(json_object_get(listing, "askable"), name, address);
}
