/* Reads a GraphQL request far enough to know the top-level fields that it may run. */
#pragma once

#include "base/err.h"
#include "base/reader.h"

enum { GRAPHQL_BODY_MAX = 1 << 20 };

/* From a JSON body, one request or a batch, to the `operations` of an action. Every operation of a
 * document counts, whatever `operationName` selects, and every field, whatever its directives. */
MUST_USE bool graphql_operations(struct reader body, json_t **out, struct err *err);
/* The same for a bare document, such as the `query` parameter of a GET. */
MUST_USE bool graphql_document_operations(struct reader document, json_t **out, struct err *err);
