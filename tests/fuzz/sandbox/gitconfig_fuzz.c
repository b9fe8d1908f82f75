/* Whatever a repository's configuration holds, its copy is valid and has no setting added. */
#include "broker/sandbox/gitconfig.h"

#include <stdlib.h>

static bool copy(void *context, const struct git_setting *setting, struct err *err)
{
    gitconfig_copy(setting, context);
    (void)err;
    return true;
}

static bool count(void *context, const struct git_setting *setting, struct err *err)
{
    AUTO(buf) copied = {0};

    gitconfig_copy(setting, &copied);
    *(size_t *)context += copied.len > 0;
    (void)err;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t kept = 0, kept_again = 0;
    AUTO(buf) copied = {0};
    struct err err;

    if (!gitconfig_parse(reader_of(data, size), copy, &copied, &err) ||
        !gitconfig_parse(reader_of(data, size), count, &kept, &err))
        return 0;
    if (!gitconfig_parse(reader_of_text(buf_text(&copied)), count, &kept_again, &err) ||
        kept_again > kept)
        abort();
    return 0;
}
