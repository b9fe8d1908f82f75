#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define DAY_MS (24 * (int64_t)HOUR_MS)
#define DURATION_MAX_MS (3650 * DAY_MS)

static const struct {
    const char *name;
    int64_t ms;
    const char *words; /* all that people write for it */
} units[] = {
    {"d", DAY_MS, "d day days"},
    {"h", HOUR_MS, "h hr hrs hour hours"},
    {"m", MINUTE_MS, "m min mins minute minutes"},
    {"s", SECOND_MS, "s sec secs second seconds"},
    {"ms", 1, "ms"},
};

enum { MILLION = 1000000 };

static int64_t read_clock(clockid_t id)
{
    struct timespec now = {0};

    (void)clock_gettime(id, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_boot(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

void clock_sleep(int64_t ms)
{
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};

    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

struct short_text time_format(int64_t unix_ms)
{
    struct short_text out = {"0000-00-00T00:00:00.000Z"};
    int64_t ms = (unix_ms % 1000 + 1000) % 1000;
    time_t seconds = (unix_ms - ms) / 1000;
    struct tm t = {0};

    (void)gmtime_r(&seconds, &t);
    /* Every record has a time, and strftime and snprintf are slow. */
    const struct {
        int last, width, value;
    } fields[] = {{3, 4, t.tm_year + 1900}, {6, 2, t.tm_mon + 1}, {9, 2, t.tm_mday},
                  {12, 2, t.tm_hour},       {15, 2, t.tm_min},    {18, 2, t.tm_sec},
                  {22, 3, (int)ms}};
    for (size_t i = 0; i < COUNT(fields); i++)
        for (int k = 0, rest = fields[i].value; k < fields[i].width && rest > 0; k++, rest /= 10)
            out.text[fields[i].last - k] = (char)('0' + rest % 10);
    return out;
}

static bool take_digits(struct reader *in, size_t len, uint64_t max, int *out)
{
    struct reader digits;
    uint64_t value;

    if (!reader_take(in, len, &digits) || !reader_number(&digits, 10, max, &value) || digits.left)
        return false;
    *out = (int)value;
    return true;
}

static bool take_date_time(struct reader *in, int64_t *seconds)
{
    struct tm t = {0};

    if (!(take_digits(in, 4, 9999, &t.tm_year) && reader_skip(in, "-") &&
          take_digits(in, 2, 12, &t.tm_mon) && reader_skip(in, "-") &&
          take_digits(in, 2, 31, &t.tm_mday) && reader_span(in, "Tt ").left == 1 &&
          take_digits(in, 2, 23, &t.tm_hour) && reader_skip(in, ":") &&
          take_digits(in, 2, 59, &t.tm_min) && reader_skip(in, ":") &&
          take_digits(in, 2, 59, &t.tm_sec)))
        return false;
    t.tm_year -= 1900;
    int month = --t.tm_mon;
    *seconds = timegm(&t);
    return t.tm_mon == month; /* timegm turns 30 February into March */
}

static int take_fraction(struct reader *in)
{
    int ms = 0;
    uint8_t digit;

    if (!reader_skip(in, "."))
        return 0;
    struct reader digits = reader_span(in, "0123456789");
    for (int scale = 100; scale && reader_byte(&digits, &digit); scale /= 10)
        ms += (digit - '0') * scale;
    return ms;
}

static bool take_offset(struct reader *in, int64_t *ms)
{
    int hours = 0, minutes = 0;
    bool west = reader_skip(in, "-");

    if (west || reader_skip(in, "+")) {
        if (!take_digits(in, 2, 23, &hours) || !reader_skip(in, ":") ||
            !take_digits(in, 2, 59, &minutes))
            return false;
    } else if (reader_span(in, "Zz").left != 1) {
        return false;
    }
    *ms = (int64_t)(hours * 60 + minutes) * (west ? -MINUTE_MS : MINUTE_MS);
    return true;
}

bool time_parse(const char *text, int64_t *unix_ms, struct err *err)
{
    struct reader in = reader_of_text(text);
    int64_t seconds = 0, offset = 0;
    bool dated = take_date_time(&in, &seconds);
    int fraction = take_fraction(&in);

    if (!dated || !take_offset(&in, &offset) || in.left)
        return err_set(err, ERR_MALFORMED, "write it like 2030-01-01T10:00:00Z",
                       "'%.64s' is not a time", text ? text : "");
    *unix_ms = seconds * 1000 + fraction - offset;
    return true;
}

struct short_text duration_format(int64_t ms)
{
    struct short_text out = {"0s"};
    size_t len = 0;

    if (ms >= SECOND_MS)
        ms -= ms % SECOND_MS;
    for (size_t i = 0; i < COUNT(units); i++) {
        if (ms < units[i].ms)
            continue;
        len += (size_t)snprintf(out.text + len, sizeof out.text - len, "%" PRId64 "%s",
                                ms / units[i].ms, units[i].name);
        ms %= units[i].ms;
    }
    return out;
}

/* The index in `units` of a word such as "h", "min" or "Hours", or one past the end. */
static size_t unit_named(struct reader word)
{
    for (size_t i = 0; i < COUNT(units); i++) {
        struct reader names = reader_of_text(units[i].words);

        for (struct reader name; reader_field(&names, ' ', &name);)
            if (name.left == word.left &&
                strncasecmp((const char *)name.at, (const char *)word.at, word.left) == 0)
                return reader_is(word, "M") ? COUNT(units) : i; /* some write months so */
    }
    return COUNT(units);
}

/* Takes "1", "1.5" or ".5" as millionths. Not "1,5": in "1,500" the comma may part thousands. */
static bool take_amount(struct reader *in, int64_t *millionths)
{
    uint64_t whole = 0;
    const bool has_whole = reader_number(in, 10, UINT32_MAX, &whole);
    struct reader digits =
        reader_skip(in, ".") ? reader_span(in, "0123456789") : reader_of_text("");

    *millionths = (int64_t)whole * MILLION;
    for (size_t i = 0, place = MILLION / 10; i < digits.left; i++, place /= 10)
        *millionths += (digits.at[i] - '0') * (int64_t)place;
    return has_whole || digits.left;
}

bool duration_parse(const char *text, int64_t *ms, struct err *err)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    struct reader in = reader_trim(reader_of_text(text));
    int64_t total = 0, amount;

    for (size_t next = 0; in.left && total >= 0; reader_span(&in, " ")) {
        const bool counted = take_amount(&in, &amount);

        reader_span(&in, " ");
        const size_t unit = unit_named(reader_span(&in, letters));
        if (!counted || unit < next || unit == COUNT(units))
            total = -1;
        else
            total +=
                amount / MILLION * units[unit].ms + amount % MILLION * units[unit].ms / MILLION;
        next = unit + 1;
    }
    if (total <= 0 || total > DURATION_MAX_MS)
        return err_set(err, ERR_MALFORMED,
                       "write it like 90s, 5m, 1.5h or 1h30m, above 0 and up to 3650d",
                       "'%.64s' is not a duration", text ? text : "");
    *ms = total;
    return true;
}
