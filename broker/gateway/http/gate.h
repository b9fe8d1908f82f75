/* The one strict check that every request passes. libmicrohttpd lets much through that servers
 * read in different ways, and libcurl would send it on unchanged. */
#pragma once

#include "broker/gateway/http/client_request.h"

enum { REQUEST_TARGET_MAX = 16 << 10 };

#define SEND_PLAIN_HTTP "send the request as RFC 9112 writes it"
#define SEND_WHAT_YOU_MEAN "leave it out, and send the request that you mean"

/* The request line as it came, and where. */
struct request_line {
    const char *method, *target, *version;
    const char *tunnel; /* the origin that CONNECT named, or NULL */
};

/* Fills the request, whose `headers` are the raw ones. A call of the agent API gets no origin.
 * After a refusal, the method, the origin and the path are each either checked or empty. */
MUST_USE bool gate_check(const struct request_line *line, struct client_request *request,
                         struct err *err);

/* Gives the path of a URL in a header its one spelling. The URL must stay within `origin`. */
MUST_USE bool gate_settle_url(struct reader url, const char *origin, struct buf *path,
                              struct err *err);
/* Whether a path or a query is visible ASCII without a fragment. */
bool gate_is_plain(struct reader text);

struct connect_head {
    struct buf secure, plain; /* the https:// and the http:// origin that it may mean */
    struct reader user_agent;
    bool transparent; /* the shim sent it, for a client that knows of no proxy */
};

void connect_head_drop(struct connect_head *head);
/* `in` is a CONNECT request without its blank line. */
MUST_USE bool gate_check_connect(struct reader in, struct connect_head *out, struct err *err);
