/* Protocols: how a request becomes an action, and how its credential and its refusal are written.
 * Each is one file and one row of the table in protocol.c. None does I/O or decides anything.
 *
 * For one request the gateway calls `claims`, `find_token` and `read`, asks the keeper, and then
 * calls `attach`. `refuse` may follow any step after `claims`. */
#pragma once

#include "base/json.h"
#include "broker/gateway/body/mask.h"
#include "broker/gateway/http/headers.h"

enum { LENGTH_UNKNOWN = -1 };

/* A request that passed the gate. What goes upstream is built from these fields alone. */
struct client_request {
    char method[16];
    struct buf origin; /* in normal form */
    const char *host;  /* the origin without its scheme: the Host header that is sent */
    struct buf path;   /* as on the wire; starts with '/' */
    struct buf query;  /* as on the wire, without '?'; empty if there is none */
    /* Without Host, Content-Length, Expect and hop-by-hop fields. The client's own credentials
     * (Authorization, X-Amz-Security-Token and the like) are here until just before `attach`. */
    struct headers headers;
    int64_t length;     /* of the body; LENGTH_UNKNOWN if it is chunked */
    struct buf body;    /* what has been read of the body; it is forwarded before the rest */
    bool body_complete; /* whether that is all of it */
    bool upgrade;       /* it asks for a WebSocket */
    json_t *routes;     /* the task's routes whose `origin` matches; see scope_routes */
    json_t *notes;      /* NULL, or whatever the protocol keeps between its calls; freed for it */
    size_t scanned;     /* the same: how far it has looked into `body` */
    bool edit_reply;    /* set by `read` to have `edit` called */
};

void client_request_drop(struct client_request *request);

enum parse_state {
    READ_FAILED, /* *err says why; the refusal is recorded */
    READ_MORE,   /* call again when `body` has grown or is complete */
    READ_DONE,
};

/* A reply of the gateway's own. The header Chit-Error is added to it. */
struct refusal {
    unsigned status; /* preset from the error's code */
    const char *content_type;
    struct buf body;
};

struct follow_source; /* see follow.h */

struct protocol {
    const char *name;
    /* The most that `read` may have buffered. A body that needs more is refused as too large. */
    size_t body_max;
    /* It defines the meaning of dot segments, encoded slashes and the like, so the path is neither
     * checked for them nor normalised. It is still visible ASCII, with well-formed escapes. */
    bool own_paths;
    /* A 2xx reply is stored data, whose Content-Encoding is part of it and is not undone. */
    bool stored_replies;

    /* Whether the request is this protocol's. The first row that claims it reads it. */
    bool (*claims)(const struct client_request *request);
    /* May be NULL. Adds the credential that the client sent in the protocol's own form, such as an
     * AWS key id. Unless that is a chit_ token, the usual places are searched too. */
    void (*find_token)(const struct client_request *request, struct buf *token);
    /* Completes `action`, which has `type` (the name), `origin`, `method`, `path` and `query`. The
     * first call comes before any of the body. READ_MORE is an error once the body is complete. */
    enum parse_state (*read)(struct client_request *request, json_t *action, struct err *err);
    /* Puts the credential (see provider.h) on the request and names what to mask in the reply. It
     * may change the headers, the path and the query. Not called for a grant without a secret.
     * NULL stands for attach_token with Bearer. */
    bool (*attach)(struct client_request *request, const json_t *credential, struct mask *mask,
                   struct err *err);
    /* May be NULL. Rewrites the whole body of a 2xx reply, decoded and masked. */
    bool (*edit)(const struct client_request *request, struct buf *body,
                 const struct follow_source *follower, struct err *err);
    /* Writes the refusal in the form that this protocol's clients show. NULL: refusal_json. */
    void (*refuse)(const struct client_request *request, const struct err *err,
                   struct refusal *refusal);
    /* May be NULL. Writes the body of a 416 for an object of this size, and returns its type. */
    const char *(*range_error)(uint64_t size, struct buf *body);
};

extern const struct protocol protocol_s3, protocol_aws, protocol_git, protocol_graphql,
    protocol_http;

/* Never NULL: http claims what no other does. */
const struct protocol *protocol_for(const struct client_request *request);

/* The next of the request's routes with this `rule`, or NULL. Start with *cursor at 0. */
const json_t *request_route(const struct client_request *request, const char *rule, size_t *cursor);

/* The fields that every action has, or NULL without memory. */
json_t *request_action(const struct client_request *request, const struct protocol *protocol);
/* Takes `value`, which may be NULL for want of memory. */
MUST_USE bool action_set(json_t *action, const char *key, json_t *value, struct err *err);

/* Attaches a credential of the type `token`; `scheme` is the default for Authorization. */
MUST_USE bool attach_token(struct client_request *request, const json_t *credential,
                           const char *scheme, struct mask *mask, struct err *err);

/* A problem document that also has `message` and `error`, which API clients show. */
void refusal_json(const struct err *err, struct refusal *refusal);
/* The message and the hint as two lines of plain text. */
void refusal_text(const struct err *err, struct refusal *refusal);
