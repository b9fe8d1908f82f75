#include "broker/providers/provider.h"

#include "base/text.h"

#define ROW(symbol, name, is_file, takes) {name, &(symbol)},
#define LISTED(symbol, name, is_file, takes) ", " name

const struct provider *provider_find(const char *kind, struct err *err)
{
    static const struct {
        const char *name;
        const struct provider *provider;
    } kinds[] = {SECRET_KINDS(ROW)};
    static const char names[] = SECRET_KINDS(LISTED);

    for (size_t i = 0; i < COUNT(kinds); i++)
        if (text_equal(kinds[i].name, kind))
            return kinds[i].provider;
    err_set(err, ERR_MALFORMED, "", "unknown secret kind \"%s\"", kind ?: "");
    err_hint(err, "the kinds are%s", names + 1);
    return NULL;
}
