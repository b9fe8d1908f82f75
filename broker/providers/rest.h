/* What the kinds share in talking to a JSON API: requests, errors without secrets, what a failure
 * means for the next try, and what happens to a credential that is refused. */
#pragma once

#include "broker/providers/provider.h"
#include "broker/upstream/request.h"

struct rest {
    struct mint *mint;
    const char *service;        /* such as "GitHub", for errors */
    const char *const *headers; /* for every request; NULL-ended, or NULL */
    bool creates;               /* a request whose outcome is lost may leave a credential */
    const char *also_secret;    /* a token in the body, for errors to hide; may be NULL */
    struct buf authorization;   /* a whole header line, or empty */
    struct buf body;            /* for the next request only */
    bool body_is_form;
    struct response response; /* to the last request */
    json_t *reply;            /* its body, or NULL if that is not JSON */
};

void rest_drop(struct rest *rest);

/* Each replaces the authorization of later requests. */
void rest_use_token(struct rest *rest, const char *header_start, const char *token);
void rest_use_basic(struct rest *rest, const char *user, const char *password);

/* Takes `body`. */
void rest_set_json(struct rest *rest, json_t *body);
/* Adds a form field, unless `value` is NULL. */
void rest_add_field(struct rest *rest, const char *name, const char *value);

/* True if a reply came, whatever its status. A URL that is only a path goes to `api_url`. */
PRINTF(4, 5)
MUST_USE bool rest_send(struct rest *rest, const char *method, struct err *err, const char *url_fmt,
                        ...);
/* Fails unless the last reply was a success: "SERVICE refused to ACT", with the upstream's cause.
 * `hint` is for a refusal that waiting will not cure. */
MUST_USE bool rest_succeeded(struct rest *rest, const char *act, const char *hint, struct err *err);
/* Borrows the token that the last reply has under `key`, or fails as rest_unreadable does. */
MUST_USE bool rest_token(struct rest *rest, const char *key, const char **token, struct err *err);
/* Fails because a successful reply lacks `what`. */
bool rest_unreadable(struct rest *rest, const char *what, struct err *err);

/* The reply's RFC 3339 time on this machine's clock, or 0 if it is not a time. */
int64_t rest_local_time(const struct rest *rest, const char *text);
/* When the `expires_in` of an OAuth reply ends, in Unix ms, or 0 if it has none. */
int64_t rest_expiry(const struct rest *rest);

/* Ends a mint: sets its `minted` to a copy of `made`. Unless that is `acceptable`, *err says why
 * not, and the credential is revoked, or left for the keeper if that does not work now. */
MUST_USE bool rest_deliver(struct rest *rest, const struct minted *made, bool acceptable,
                           struct err *err);
/* For the error of a reply that is broader than the request. */
#define BROADER_HINT "check that the secret's URLs name the real service, in a current version"
bool fail_broader(struct err *err, const char *service, const char *what, const char *name);

/* Fills in what a reply that is no success, or the lack of one, means for the next try. */
void failure_from_response(struct provider_failure *failure, const struct response *response,
                           bool creates);
/* Appends an upstream's text without the secret's material or anything that looks like a token. */
void rest_redact(struct buf *out, const char *text, const struct secret *secret);
