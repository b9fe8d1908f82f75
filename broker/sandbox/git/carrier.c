#include "broker/sandbox/git/carrier.h"

#include <stdarg.h>
#include <stdio.h>

const struct difference *carrier_next(const struct carrier *carrier, const struct difference *after,
                                      enum state_kind kind)
{
    const struct difference *all = carrier->changes.list.at;

    for (size_t i = after ? (size_t)(after - all) + 1 : 0; i < carrier->changes.list.count; i++)
        if (*all[i].name == (char)kind)
            return &all[i];
    return NULL;
}

void carrier_done(struct carrier *carrier, const struct difference *change)
{
    listing_put(&carrier->done, change->name, "");
}

enum standing carrier_standing(struct carrier *carrier, const struct difference *change)
{
    const char *now = listing_get(&carrier->host, change->name);

    if (!values_match(now, change->after))
        return values_match(now, change->before) ? STANDING_DUE : STANDING_MOVED;
    carrier_done(carrier, change);
    return STANDING_DONE;
}

bool carrier_has_object(const struct carrier *carrier, struct reader id, const char *type)
{
    AUTO_FREE char *name = xstrndup((const char *)id.at, id.left);
    const char *found = listing_get(&carrier->types, name);

    return git_is_id(id) && (carrier->mirror->partial || text_equal(found, type ?: found));
}

void carrier_note(const struct carrier *carrier, const char *fmt, ...)
{
    const struct mirrors *mirrors = carrier->mirrors;
    const bool is_main = text_equal(mirrors->all.at[0]->common, carrier->mirror->common);
    char text[sizeof(struct err)];
    va_list args;

    va_start(args, fmt);
    (void)vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    if (carrier->mode != CARRY_LIVE)
        texts_note(mirrors->notes, "%s%s%s", is_main ? "" : mirror_name(carrier->mirror),
                   is_main ? "" : ": ", text);
}
