/* A GraphQL document, bare or in a JSON body. */
#include "broker/policy/rules/graphql_document.h"

#include "base/buf.h"

#include <stdlib.h>

/* An operation after a whole document must be seen, or the tokenizer ended inside something. */
static void check_sequel(struct reader document, size_t count)
{
    json_auto_t *operations = NULL;
    AUTO(buf) longer = {0};
    struct err err;

    buf_add(&longer, document.at, document.left);
    buf_add_text(&longer, "\nmutation{sequel}");
    if (graphql_document_operations(reader_of(longer.data, longer.len), &operations, &err)
            ? json_array_size(operations) != count + 1
            : err.code != ERR_TOO_LARGE)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader in = reader_of(data, size);
    json_auto_t *bare = NULL, *wrapped = NULL;
    struct err err;

    if (graphql_document_operations(in, &bare, &err))
        check_sequel(in, json_array_size(bare));
    if (graphql_operations(in, &wrapped, &err) && json_array_size(wrapped) == 0)
        abort();
    return 0;
}
