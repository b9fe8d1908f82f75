#include "broker/gateway/protocols/s3_region.h"

#include "broker/gateway/protocols/aws_signing.h"
#include "broker/policy/core/texts.h"
#include "broker/upstream/sigv4.h"
#include "broker/upstream/xml.h"

enum { MOVED = 301, BAD_REQUEST = 400, S3_ERROR_MAX = 8 << 10 };

/* Holds the body of a 400, whose head does not always name the region. */
struct region_filter {
    struct body_filter filter;
    const struct client_request *request;
    const char *secret_region;
    struct buf text;
    bool too_long; /* to be that error, so it passes */
};

static bool is_granted(const char *origin, const char *bucket)
{
    AUTO(route_set) routes = routes_for(origin);

    for (size_t i = 0; i < routes.list.count; i++)
        if (text_equal(routes.list.at[i]->rule, "s3") &&
            text_equal(routes.list.at[i]->subject, bucket))
            return true;
    return false;
}

/* At the usual endpoint, or at one of the request's own sort, such as a dual-stack one. */
static bool region_is_granted(const struct client_request *request, const char *asked,
                              const char *region)
{
    const char *bucket = request->action.parts->within, *origin = request->origin.data;
    AUTO_FREE char *usual = text_format("https://s3.%s.amazonaws.com", region);
    AUTO(buf) alike = {0};

    buf_add_replaced(&alike, origin, asked, region);
    return is_granted(usual, bucket) ||
           (!text_equal(alike.data, origin) && is_granted(alike.data, bucket));
}

/* ERR_FORBIDDEN has it recorded as a refusal, so that `chit-shim why` explains a HEAD too. */
static bool check_region(const struct client_request *request, const char *secret_region,
                         const char *region, struct err *err)
{
    const struct aws_target *target = request->state;
    struct reader labels;
    bool at_aws = aws_owns_host(reader_of_text(request->host), &labels);
    const char *asked = at_aws ? target->region : secret_region;

    if (!asked || !aws_is_scope_word(reader_of_text(region)) || text_equal(asked, region) ||
        (at_aws && region_is_granted(request, asked, region)))
        return true;
    err_set(err, ERR_FORBIDDEN, "", "the bucket %s is in the region %s, not in %s",
            request->action.parts->within, region, asked);
    if (at_aws)
        return err_hint(err, "ask for the grant with region=%s", region);
    return err_hint(err, "an admin can add the secret again with --set region=%s", region);
}

static enum filter_step gather(struct body_filter *filter, struct reader *in, struct buf *out,
                               UNUSED struct err *err)
{
    struct region_filter *error = OWNER(filter, region_filter, filter);

    buf_add(&error->text, in->at, in->left);
    in->left = 0;
    error->too_long |= error->text.len > S3_ERROR_MAX;
    if (error->too_long) {
        buf_add(out, error->text.data, error->text.len);
        buf_truncate(&error->text, 0);
    }
    return FILTER_OK;
}

static enum filter_step end(struct body_filter *filter, struct buf *out, struct err *err)
{
    struct region_filter *error = OWNER(filter, region_filter, filter);
    AUTO(xml) xml = {.in = buf_reader(&error->text)};

    while (xml_next(&xml) == XML_ELEMENT)
        if (text_equal(xml.path.data, "/Error/Region") &&
            !check_region(error->request, error->secret_region, buf_text(&xml.text), err))
            return FILTER_FAILED;
    buf_add(out, buf_text(&error->text), error->text.len);
    return FILTER_OK;
}

static void drop(struct body_filter *filter)
{
    buf_drop(&OWNER(filter, region_filter, filter)->text);
}

bool s3_check_region(const struct client_request *request, struct reply *reply,
                     struct stream *stream, struct err *err)
{
    static const struct filter_type type = {.feed = gather, .end = end, .drop = drop};
    const char *region = headers_get(&reply->headers, "x-amz-bucket-region");
    const char *secret_region = stream->permit.credential.region;

    if (reply->status != MOVED && reply->status != BAD_REQUEST)
        return true;
    if (region || reply->bodiless || reply->length > S3_ERROR_MAX)
        return check_region(request, secret_region, region ?: "", err);
    struct region_filter *error = NEW(region_filter);
    *error = (struct region_filter){.request = request, .secret_region = secret_region};
    body_add_filter(&stream->down, &error->filter, &type);
    reply->head_waits = true;
    return true;
}
