#include "shim/names.h"

#include "base/file.h"
#include "base/text.h"
#include "shim/dns_server.h"
#include "shim/forward.h"
#include "shim/host_ports.h"
#include "shim/host_table.h"
#include "shim/loopback.h"
#include "shim/own_network.h"
#include "shim/own_task.h"
#include "shim/redirect.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#define RESOLV_CONF "/etc/resolv.conf"
/* Has the socket of the task whose shim answers names here, for a `chit-shim exec` inside. */
#define NAMES_VARIABLE "CHIT_NAMES"

enum { RESOLV_CONF_MAX = 64 << 10 };

/* How connections reach the shim. The first look-up settles it, so that a command whose clients all
 * use the proxy pays for neither. */
static enum { CAPTURE_UNSETTLED, CAPTURE_BY_REDIRECT, CAPTURE_BY_LISTENERS } capture;

static void settle_capture(void)
{
    AUTO_CLOSE int listener = loopback_listen(SOCK_STREAM, INADDR_LOOPBACK, 0);

    if (listener >= 0 && redirect_install(loopback_port(listener), !own_network_is_in_use())) {
        capture = CAPTURE_BY_REDIRECT;
        forward_transparently(MOVE_FD(listener));
        own_network_keep_only(0);
    } else {
        capture = CAPTURE_BY_LISTENERS;
        own_network_keep_only(CAP_TO_MASK(CAP_NET_BIND_SERVICE));
    }
}

static uint32_t look_up(const char *name)
{
    struct reader rest = reader_of_text(name);

    /* RFC 6761 keeps these for the machine's own servers. */
    if (reader_is(rest, "localhost") || reader_chop(&rest, ".localhost"))
        return INADDR_LOOPBACK;
    const uint32_t address = host_table_address(name);
    if (capture == CAPTURE_UNSETTLED)
        settle_capture();
    if (address && capture == CAPTURE_BY_LISTENERS)
        host_ports_open(name, address);
    return address;
}

/* The server that resolvers ask first, or 0 if it is not on IPv4's loopback. */
static uint32_t configured_server(void)
{
    AUTO(buf) settings = {0};
    struct in_addr server;

    (void)!file_read(RESOLV_CONF, RESOLV_CONF_MAX, &settings, IGNORE_ERR);
    for (struct reader in = buf_reader(&settings), line; reader_field(&in, '\n', &line);) {
        if (!reader_skip(&line, "nameserver") || !reader_span(&line, " \t").left)
            continue;
        const struct reader digits = reader_span(&line, "0123456789.");
        AUTO_FREE char *text = xstrndup((const char *)digits.at, digits.left);
        const uint32_t address = inet_pton(AF_INET, text, &server) == 1 ? ntohl(server.s_addr) : 0;
        return address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ? address : 0;
    }
    return INADDR_LOOPBACK;
}

/* Only for this process and the command: the file itself may be the host's. */
static bool cover_settings(const struct scratch *scratch)
{
    AUTO_FREE char *path = NULL;

    return scratch->dir &&
           scratch_add(scratch, "resolv.conf", reader_of_text("nameserver 127.0.0.1\n"), &path,
                       IGNORE_ERR) &&
           unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
           mount(path, RESOLV_CONF, NULL, MS_BIND, NULL) == 0;
}

static bool open_server(const struct tools *tools, struct err *err)
{
    if (tools->shared_network)
        return err_set(err, ERR_UNSUPPORTED, "give the sandbox no network, if it needs none",
                       "with --shared-network they are left to the network's own resolver");
    const uint32_t configured = configured_server();
    if (!configured && !cover_settings(tools->scratch))
        return err_set(err, ERR_UNSUPPORTED,
                       "give the sandbox an " RESOLV_CONF " that says `nameserver 127.0.0.1`",
                       RESOLV_CONF " names a server that is not on loopback");
    if (dns_server_open(configured ?: INADDR_LOOPBACK))
        return true;
    const bool denied = errno == EACCES;
    err_errno(err, "cannot listen on port 53");
    return err_hint(err, denied ? "allow user namespaces in the sandbox, or give it the sysctl "
                                  "net.ipv4.ip_unprivileged_port_start=0"
                                : "give each command a network namespace of its own");
}

void names_open(const struct tools *tools)
{
    struct err err;

    if (open_server(tools, &err))
        env_set(NAMES_VARIABLE, task_paths()->socket);
    else if (!text_equal(getenv(NAMES_VARIABLE), task_paths()->socket))
        (void)fprintf(stderr,
                      "chit-shim: names do not resolve to the broker, so only clients that obey "
                      "HTTPS_PROXY reach it: %s\n  hint: %s\n",
                      err.message, err.hint);
    own_network_keep_only(CAP_TO_MASK(CAP_NET_ADMIN) | CAP_TO_MASK(CAP_NET_BIND_SERVICE));
}

bool names_start(struct err *err)
{
    return dns_server_start(look_up, err);
}
