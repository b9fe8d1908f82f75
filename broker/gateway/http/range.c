#include "broker/gateway/http/range.h"

#include "base/text.h"
#include "broker/gateway/body/cut_filter.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define OPEN_END ((uint64_t)INT64_MAX)

enum { OK = 200, PARTIAL = 206, NOT_SATISFIABLE = 416, FIELD_MAX = 80 };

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

static void write_wider(const struct range *range, char wider[FIELD_MAX])
{
    uint64_t first = range->first - MIN(range->first, range->margin);
    uint64_t last = range->last + range->margin;

    if (range->suffix)
        (void)snprintf(wider, FIELD_MAX, "bytes=-%" PRIu64,
                       MIN(range->suffix + range->margin, OPEN_END));
    else if (last >= OPEN_END)
        (void)snprintf(wider, FIELD_MAX, "bytes=%" PRIu64 "-", first);
    else
        (void)snprintf(wider, FIELD_MAX, "bytes=%" PRIu64 "-%" PRIu64, first, last);
}

/* Range, Request-Range, X-Range and their kin. Some APIs count pages or rows in them instead. Those
 * of AWS are signed by now, and name the source of a copy. */
static bool asks_for_bytes(const struct header *header)
{
    static const char *const others[] = {"If-Range", "Content-Range", NULL};
    size_t len = strlen(header->name), ending = strlen("range");

    return len >= ending && strcasecmp(header->name + len - ending, "range") == 0 &&
           !header_name_in(header->name, others) && strncasecmp(header->name, "x-amz", 5) != 0 &&
           strcasestr(header->value, "bytes");
}

void range_widen(struct range *range, struct client_request *request,
                 const struct protocol *protocol, const struct mask *mask)
{
    struct headers *headers = &request->headers;
    /* Azure's clients send their own header, which its servers prefer. */
    const char *name = headers_get(headers, "x-ms-range") ? "x-ms-range" : "Range";
    char wider[FIELD_MAX];

    *range = (struct range){
        .protocol = protocol,
        .margin = mask_reach(mask),
        .only_reads = TEXT_IN(request->method, "GET", "HEAD"),
        .stored_part = protocol->asks_for_stored_part && protocol->asks_for_stored_part(request),
    };
    /* With other methods a range says where to write. */
    if (range->margin == 0 || !(range->only_reads || text_equal(request->method, "POST")))
        return;
    range->widened = headers_count(headers, name) == 1 &&
                     read_range(reader_of_text(headers_get(headers, name)), range);
    for (size_t i = headers->count; i-- > 0;)
        if (asks_for_bytes(&headers->at[i]) &&
            (range->only_reads || strcasecmp(headers->at[i].name, name) == 0))
            headers_remove_at(headers, i);
    range->asked = range->widened || headers_get(headers, name);
    if (!range->widened)
        return;
    write_wider(range, wider);
    headers_set(headers, name, wider);
    headers_set(headers, "Accept-Encoding", "identity");
    /* Azure refuses these for a range of over 4 MiB, and the sums would be of the wider one. */
    headers_remove(headers, "x-ms-range-get-content-md5");
    headers_remove(headers, "x-ms-range-get-content-crc64");
}

/* What a Content-Range says. */
struct served {
    struct reader unit;  /* may be empty */
    uint64_t start, end; /* `end` is past the last byte */
    const char *size;    /* as written: a number or "*" */
    bool to_the_end;
};

static bool read_served(const struct range *range, const struct headers *headers,
                        struct served *out)
{
    const char *field = headers_get(headers, "Content-Range");
    struct reader in = reader_of_text(field);
    uint64_t last, size;

    if (headers_count(headers, "Content-Range") != 1 ||
        !reader_take(&in, strcspn(field, " =0123456789"), &out->unit))
        return false;
    (void)reader_span(&in, " =");
    if (!take_position(&in, &out->start) || !reader_skip(&in, "-") || !take_position(&in, &last) ||
        last < out->start)
        return false;
    if (!reader_skip(&in, "/"))
        in = reader_of_text("*");
    out->end = last + 1;
    out->size = (const char *)in.at;
    if (reader_is(in, "*"))
        out->to_the_end = range->widened && (range->suffix || last < range->last + range->margin);
    else if (take_position(&in, &size) && in.left == 0)
        out->to_the_end = out->end >= size;
    else
        return false;
    return true;
}

static bool has_length_of(const struct reply *reply, const struct served *served)
{
    return reply->length >= 0 && (uint64_t)reply->length == served->end - served->start;
}

static bool withhold(const struct range *range, const char *what, struct err *err)
{
    return err_set(
        err, ERR_UPSTREAM,
        range->widened ? "send the request without Range"
                       : "ask for the whole, or for one range as Range: bytes=FIRST-LAST",
        "the reply is %s, in which chit cannot find a credential that is cut in two", what);
}

/* The server computed its checksums over the wider range. */
static void remove_checksums(struct headers *headers)
{
    static const char *const sums[] = {"Content-MD5", "Content-Digest", "x-ms-content-crc64",
                                       "x-amz-sha256-tree-hash", NULL};

    for (size_t i = headers->count; i-- > 0;)
        if (header_name_in(headers->at[i].name, sums) ||
            strncasecmp(headers->at[i].name, "x-amz-checksum-", strlen("x-amz-checksum-")) == 0)
            headers_remove_at(headers, i);
}

/* The margin made a range past the end a valid one, so the server has sent no error to pass on. */
static void write_range_error(const struct protocol *protocol, uint64_t size, struct reply *reply,
                              struct buf *text)
{
    if (!protocol->range_error || reply->bodiless)
        return;
    headers_set(&reply->headers, "Content-Type", protocol->range_error(size, text));
    headers_remove(&reply->headers, "Content-Encoding");
    reply->length = (int64_t)text->len;
}

static bool cut_margins(const struct range *range, const struct served *served, struct reply *reply,
                        struct body *body, struct err *err)
{
    /* A server may send less than was asked for; the margin then comes out of that. */
    uint64_t safe_start = served->start ? served->start + range->margin : 0;
    uint64_t safe_end = served->end - (served->to_the_end ? 0 : MIN(served->end, range->margin));
    uint64_t start = range->suffix ? served->end - MIN(served->end, range->suffix) : range->first;
    uint64_t end = range->suffix ? safe_end : MIN(range->last + 1, safe_end);
    char field[FIELD_MAX];

    if (start < safe_start || (!served->to_the_end && (range->suffix || start >= end)) ||
        (reply->length != LENGTH_UNKNOWN && !has_length_of(reply, served)))
        return withhold(range, "another range than the one that was asked for", err);
    if (start < end) {
        (void)snprintf(field, sizeof field, "bytes %" PRIu64 "-%" PRIu64 "/%s", start, end - 1,
                       served->size);
        reply->status = PARTIAL;
    } else {
        (void)snprintf(field, sizeof field, "bytes */%" PRIu64, served->end);
        reply->status = NOT_SATISFIABLE;
        end = start;
    }
    headers_set(&reply->headers, "Content-Range", field);
    remove_checksums(&reply->headers);
    reply->length = (int64_t)(end - start);
    body_add_cut(body, start - served->start, end - start);
    if (start == end)
        write_range_error(range->protocol, served->end, reply, &body->out);
    return true;
}

/* Some servers send a part with the status 200. After a write, that says what was written. */
static bool may_be_partial(const struct range *range, const struct reply *reply)
{
    return reply->status == PARTIAL ||
           (reply->status == OK && (range->only_reads || range->widened));
}

/* Some APIs answer 206 with a page of a list, and name it in their own way or not at all. */
static bool is_page(const struct range *range, const struct reply *reply)
{
    const char *field = headers_get(&reply->headers, "Content-Range");

    if (!field)
        return !range->asked;
    return !range->widened && headers_count(&reply->headers, "Content-Range") == 1 &&
           !strcasestr(field, "bytes");
}

bool range_narrow(const struct range *range, struct reply *reply, struct body *body,
                  struct err *err)
{
    const char *type = headers_get(&reply->headers, "Content-Type");
    struct served served = {0};

    if (range->margin == 0 || !may_be_partial(range, reply) ||
        (!range->widened && (reply->bodiless || range->stored_part)))
        return true;
    if (type && strcasestr(type, "byteranges"))
        return withhold(range, "several ranges", err);
    if (!read_served(range, &reply->headers, &served))
        return reply->status == OK || is_page(range, reply) ||
               withhold(range, "an unknown part of a body", err);
    /* Another unit means rows or pages, unless each of them is one byte long. */
    if (!reader_is_nocase(served.unit, "bytes") && !has_length_of(reply, &served) &&
        (reply->status == OK || !range->widened))
        return true;

    bool whole = served.start == 0 && served.to_the_end;
    if (whole && reply->coding != CODING_IDENTITY) {
        headers_remove(&reply->headers, "Content-Range"); /* it may count the compressed bytes */
        reply->status = OK;
        return true;
    }
    if (reply->coding != CODING_IDENTITY)
        return withhold(range, "a compressed range", err);
    if (!range->widened)
        return whole || withhold(range, "a part of a body", err);
    return cut_margins(range, &served, reply, body, err);
}
