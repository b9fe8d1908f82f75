/* Which S3 requests an `s3` rule can stand for. All else is refused, so a sub-resource or a header
 * that S3 gains later never passes as a plain read or write. */
#pragma once

#include "broker/gateway/protocols/protocol.h"

struct s3_operation {
    const char *name, *method;
    bool on_object;
    const char *op;       /* read, list, write or delete */
    const char *needs;    /* the parameter that selects it, or NULL */
    const char *may_have; /* its other parameters, separated by spaces */
    const char *as_copy;  /* its name with X-Amz-Copy-Source, if it can have that */
};

/* The names of a query's parameters, in order. */
struct s3_params {
    struct reader *at;
    size_t count;
};

bool s3_params_have(const struct s3_params *params, struct reader name);
const struct s3_operation *s3_operation_find(const char *method, bool on_object,
                                             const struct s3_params *params, struct err *err);
/* Puts the canned ACL that the request sets into its action. */
MUST_USE bool s3_read_acl(struct client_request *request, const struct s3_operation *operation,
                          struct err *err);
/* Refuses a header that does more than the operation, such as granting access to an account. */
MUST_USE bool s3_check_headers(const struct headers *headers, struct err *err);
