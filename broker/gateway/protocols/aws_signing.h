/* What the protocols s3 and aws share: reading the client's signature, and signing again. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

/* What a client's SigV4 Authorization header claims; all empty if there is none. The signature is
 * not checked: the socket is the identity, and the client has no key worth the name. */
struct aws_scope {
    struct reader key_id, region, service;
};

struct aws_scope aws_scope_of(const struct client_request *request);
void aws_find_token(const struct client_request *request, struct buf *token);
/* The request's `state`: what it is signed for. The client's signature is gone by `attach`. */
struct aws_target {
    const char *service, *region;
};

/* Sets that. The region is the one in AWS's own host name, else the client's, else us-east-1. */
void aws_note_target(struct client_request *request, const char *service);

/* Spells the query, or an S3 path, in the one way that every server reads alike. */
MUST_USE bool aws_respell_query(struct client_request *request, struct err *err);
MUST_USE bool aws_respell_s3_path(struct client_request *request, struct err *err);
/* Refuses, by name, the forms whose signature is not in the headers alone. After respelling. */
MUST_USE bool aws_check_signable(const struct client_request *request, struct err *err);

MUST_USE bool aws_sign_again(struct client_request *request, const struct credential *credential,
                             const char *service, const char *region, struct mask *mask,
                             struct err *err);

/* The error code under which AWS's clients treat a refusal rightly, and the text they show. */
const char *aws_error_code(const struct err *err, bool s3);
void aws_add_error_text(struct buf *out, const struct err *err);
/* <Error>, wrapped in what the service puts around it. */
void aws_refuse_xml(const struct err *err, const char *before, const char *after,
                    struct own_reply *refusal);
