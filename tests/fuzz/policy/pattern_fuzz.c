/* The input is a pattern, a line end and a text. Each also serves as an origin and as a grant. */
#include "base/text.h"
#include "broker/policy/core/grant_text.h"
#include "broker/policy/core/origin.h"
#include "broker/policy/core/pattern.h"

#include <stdlib.h>
#include <string.h>

/* A pattern matches itself with a letter for each star; with no star, only itself. */
static void check_pattern(const char *pattern, const char *text)
{
    AUTO_FREE char *instance = strdup(pattern);
    bool matches = pattern_matches(pattern, text);

    for (char *star = instance; star && (star = strchr(star, '*'));)
        *star = 'x';
    if (!instance || strlen(pattern) > 1024)
        return;
    if (!strstr(pattern, "**") && !pattern_matches(pattern, instance))
        abort();
    if (!strchr(pattern, '*') && matches != text_equal(pattern, text))
        abort();
}

static void check_origin(const char *text)
{
    AUTO(buf) once = {0};
    AUTO(buf) twice = {0};
    struct err err;

    if (origin_normalise(text, true, &once, &err) &&
        !(origin_normalise(once.data, true, &twice, &err) && text_equal(once.data, twice.data) &&
          origin_matches(once.data, twice.data)))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *pattern = strndup((const char *)data, size);
    char *text = pattern ? strchr(pattern, '\n') : NULL;
    json_auto_t *grant = NULL;
    struct err err;

    if (!text)
        return 0;
    *text++ = '\0';
    check_pattern(pattern, text);
    check_origin(pattern);
    if (grant_text_parse(text, &grant, &err) && !json_object_get(grant, "template"))
        abort();
    return 0;
}
