/* Sends the TLS records of a reply in bursts. GnuTLS writes each record by itself, and each write
 * wakes the shim and the client. A record is held back only while another is sure to follow at
 * once, so nothing is delayed, and nothing is left behind when libmicrohttpd closes. */
#pragma once

#include "base/buf.h"

#include <gnutls/gnutls.h>

struct burst {
    int fd;
    struct buf held;
    bool head_first; /* the next record starts a head, and a body follows it */
    size_t promised; /* at least this many bytes are yet to be pushed */
};

/* Makes the session write through the burst, which must outlive its last write. */
void burst_attach(struct burst *burst, gnutls_session_t session, int fd);
void burst_drop(struct burst *burst);

/* GnuTLS's vector push function, whose transport is a burst. */
ssize_t burst_push(gnutls_transport_ptr_t transport, const giovec_t *pieces, int count);
