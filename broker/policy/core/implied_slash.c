#include "broker/policy/core/implied_slash.h"

/* The build compiles the file in. */
extern const char implied_slashes[];

static uint8_t last_byte(struct reader text)
{
    return text.left ? text.at[text.left - 1] : '\0';
}

/* It compares from the end, so its cost does not grow with what comes before the place. */
static bool ends_in_place(struct reader path, struct reader place)
{
    for (; place.left; place.left--) {
        if (last_byte(place) == '*') {
            while (path.left && last_byte(path) != '/')
                path.left--;
        } else if (last_byte(place) == last_byte(path)) {
            path.left--;
        } else {
            return false;
        }
    }
    return true;
}

enum slash_use implied_slash_use(struct reader before, uint8_t initial)
{
    struct reader lines = reader_of_text(implied_slashes), line;

    while (reader_field(&lines, '\n', &line)) {
        enum slash_use use = reader_skip(&line, "name ")    ? SLASH_IN_NAME
                             : reader_skip(&line, "slash ") ? SLASH_SEPARATES
                             : reader_skip(&line, "first ") ? SLASH_FIRST
                                                            : SLASH_UNDEFINED;

        if (use == SLASH_FIRST && !(initial && reader_chop(&line, (char[]){(char)initial, '\0'})))
            continue;
        if (use != SLASH_UNDEFINED && ends_in_place(before, line))
            return use;
    }
    return SLASH_UNDEFINED;
}
