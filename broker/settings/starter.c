#include "broker/settings/starter.h"

#include "base/text.h"

#include <unistd.h>

static const char *const names[] = {
    [STARTER_COMMAND] = "command", [STARTER_SERVE] = "serve", [STARTER_SERVICE] = "service"};

static char *link_path(const struct settings *settings)
{
    return text_format("%s/started-by", settings->runtime_dir);
}

enum starter starter_get(const struct settings *settings)
{
    AUTO_FREE char *path = link_path(settings);
    char name[16] = "";

    if (readlink(path, name, sizeof name - 1) < 0)
        return STARTER_NOBODY;
    for (size_t i = 0; i < COUNT(names); i++)
        if (text_equal(name, names[i]))
            return (enum starter)i;
    return STARTER_NOBODY;
}

void starter_set(const struct settings *settings, enum starter starter)
{
    AUTO_FREE char *path = link_path(settings);

    if (starter == starter_get(settings))
        return;
    (void)unlink(path);
    if (starter != STARTER_NOBODY)
        (void)!symlink(names[starter], path);
}
