/* The one strict check that every request passes. libmicrohttpd lets much through that servers
 * read in different ways, and libcurl would send it on unchanged. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

enum {
    REQUEST_TARGET_MAX = 16 << 10,
    REQUEST_HEAD_MAX = 32 << 10, /* the target and all header fields */
    REQUEST_HEADERS_MAX = 100,
    CONNECT_HEAD_MAX = 8 << 10,
};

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

/* Two steps of gate_check. */
MUST_USE bool gate_check_headers(const struct headers *headers, size_t target_len, struct err *err);
void gate_remove_consumed_headers(struct headers *headers);

/* Gives the path the one spelling that is both judged and forwarded, or refuses it. */
MUST_USE bool gate_settle_path(struct buf *path, struct err *err);
/* The same for the path of a URL in a header, which must stay within `origin`. */
MUST_USE bool gate_settle_url(struct reader url, const char *origin, struct buf *path,
                              struct err *err);
/* Whether a path or a query is visible ASCII without a fragment. */
bool gate_is_plain(struct reader text);

struct connect_head {
    struct buf secure, plain; /* the https:// and the http:// origin that it may mean */
    bool from_git;
};

void connect_head_drop(struct connect_head *head);
/* `in` is a CONNECT request without its blank line. */
MUST_USE bool gate_check_connect(struct reader in, struct connect_head *out, struct err *err);
