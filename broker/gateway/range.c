#include "broker/gateway/range.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#define OPEN_END ((uint64_t)INT64_MAX)

enum { PARTIAL = 206, NOT_SATISFIABLE = 416, FIELD_MAX = 80 };

static bool take_position(struct reader *in, uint64_t *out)
{
    return reader_number(in, 10, OPEN_END, out);
}

static bool read_range(struct reader in, struct range *out)
{
    if (!reader_skip(&in, "bytes="))
        return false;
    if (reader_skip(&in, "-"))
        return take_position(&in, &out->suffix) && out->suffix > 0 && in.left == 0;
    out->last = OPEN_END;
    return take_position(&in, &out->first) && reader_skip(&in, "-") &&
           (in.left == 0 || take_position(&in, &out->last)) && in.left == 0 &&
           out->first <= out->last;
}

void range_widen(struct range *range, struct headers *headers, const struct mask *mask)
{
    const char *asked = headers_get(headers, "Range");
    struct range read = {.margin = mask_longest(mask)};
    char wider[FIELD_MAX];

    if (!asked || read.margin == 0)
        return;
    bool single = headers_count(headers, "Range") == 1;
    /* Some APIs count pages or rows in this header. */
    if (single && !strcasestr(asked, "bytes"))
        return;
    if (!single || !read_range(reader_of_text(asked), &read)) {
        headers_remove(headers, "Range");
        return;
    }
    uint64_t first = read.first - MIN(read.first, read.margin), last = read.last + read.margin;
    if (read.suffix)
        (void)snprintf(wider, sizeof wider, "bytes=-%" PRIu64,
                       MIN(read.suffix + read.margin, OPEN_END));
    else if (last >= OPEN_END)
        (void)snprintf(wider, sizeof wider, "bytes=%" PRIu64 "-", first);
    else
        (void)snprintf(wider, sizeof wider, "bytes=%" PRIu64 "-%" PRIu64, first, last);
    headers_set(headers, "Range", wider);
    *range = read;
}

/* What a Content-Range says. */
struct served {
    uint64_t start, end; /* `end` is past the last byte */
    const char *size;    /* as written: a number or "*" */
    bool to_the_end;
};

static bool read_served(const struct range *range, const char *field, struct served *out)
{
    struct reader in = reader_of_text(field);
    uint64_t last, size;

    if (!reader_skip(&in, "bytes ") || !take_position(&in, &out->start) || !reader_skip(&in, "-") ||
        !take_position(&in, &last) || !reader_skip(&in, "/") || last < out->start)
        return false;
    out->end = last + 1;
    out->size = (const char *)in.at;
    if (reader_is(in, "*"))
        out->to_the_end = range->suffix || last < range->last + range->margin;
    else if (take_position(&in, &size) && in.left == 0)
        out->to_the_end = out->end >= size;
    else
        return false;
    return true;
}

static bool bad_range(struct err *err)
{
    return err_set(err, ERR_UPSTREAM, "send the request without Range",
                   "the reply has another range than the one that was asked for");
}

bool range_narrow(const struct range *range, struct reply *reply, struct filter *filter,
                  struct err *err)
{
    struct served served = {0};
    char field[FIELD_MAX];

    /* A piece of a compressed body fails to decode, and the whole of one is masked as usual. */
    if (range->margin == 0 || reply->status != PARTIAL || reply->coding != CODING_IDENTITY)
        return true;
    if (!read_served(range, headers_get(&reply->headers, "Content-Range"), &served))
        return bad_range(err);

    /* A server may send less than was asked for; the margin then comes out of that. */
    uint64_t safe_start = served.start ? served.start + range->margin : 0;
    uint64_t safe_end = served.end - (served.to_the_end ? 0 : MIN(served.end, range->margin));
    uint64_t start = range->suffix ? served.end - MIN(served.end, range->suffix) : range->first;
    uint64_t end = range->suffix ? safe_end : MIN(range->last + 1, safe_end);

    if (start < safe_start || (!served.to_the_end && (range->suffix || start >= end)))
        return bad_range(err);
    if (start < end) {
        (void)snprintf(field, sizeof field, "bytes %" PRIu64 "-%" PRIu64 "/%s", start, end - 1,
                       served.size);
    } else {
        (void)snprintf(field, sizeof field, "bytes */%" PRIu64, served.end);
        reply->status = NOT_SATISFIABLE;
        end = start;
    }
    headers_set(&reply->headers, "Content-Range", field);
    headers_remove(&reply->headers, "Content-MD5");
    headers_remove(&reply->headers, "Content-Digest");
    reply->length = (int64_t)(end - start);
    filter_cut(filter, start - served.start, end - start);
    return !reply->headers.failed || err_no_memory(err);
}
