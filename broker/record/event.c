#include "broker/record/event.h"

#include "base/text.h"

#define EVENT_ROW(symbol, name) name,
static const char *const names[] = {"", EVENTS(EVENT_ROW)};

const char *event_name(enum event event)
{
    return names[event];
}

enum event event_of(struct reader name)
{
    for (size_t i = 1; i < COUNT(names); i++)
        if (reader_is(name, names[i]))
            return (enum event)i;
    return EVENT_UNKNOWN;
}

bool event_is_in(enum event event, const char *group)
{
    return text_starts(names[event], group);
}
