#include "broker/record/event.h"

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
