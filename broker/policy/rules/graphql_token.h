/* The tokens of a GraphQL document (October 2021 edition, section 2.1). */
#pragma once

#include "base/err.h"
#include "base/reader.h"

/* Any other kind is the punctuator's own character. */
enum { TOKEN_END = 0, TOKEN_NAME = 256, TOKEN_VALUE, TOKEN_SPREAD };

struct graphql_token {
    int kind;
    struct reader text;
};

/* Takes the next token. Returns what is wrong with it, or NULL. Whatever servers are known to
 * split in different ways is wrong, since it could hide a field. */
const char *graphql_token_take(struct reader *in, struct graphql_token *out);
