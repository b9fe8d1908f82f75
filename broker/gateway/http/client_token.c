#include "broker/gateway/http/client_token.h"

#include "base/text.h"
#include "broker/policy/core/override.h"

#include <strings.h>

static const char *const carriers[] = {"Authorization",
                                       "Cookie",
                                       "X-Api-Key",
                                       "Api-Key",
                                       "X-Goog-Api-Key",
                                       "Private-Token",
                                       "Job-Token",
                                       "Deploy-Token",
                                       "X-Auth-Token",
                                       "X-Amz-Security-Token",
                                       NULL};

static bool is_carrier(const struct client_request *request, const char *name)
{
    for (size_t i = 0; i < request->routes.list.count; i++) {
        const char *own = request->routes.list.at[i]->header;
        if (own && strcasecmp(own, name) == 0)
            return true;
    }
    return header_name_reads_as(name, carriers);
}

static bool add_if_token(struct buf *token, struct reader text)
{
    struct reader rest = text;

    if (!reader_skip(&rest, TOKEN_PREFIX) || reader_is(text, TOKEN_AUTO))
        return false;
    buf_add(token, text.at, text.left);
    return true;
}

/* A value is a token, a scheme and a token, or Basic with the token as either half. */
static void search_value(struct reader value, struct buf *token)
{
    AUTO(buf) pair = {0};
    struct reader scheme, user;

    if (!reader_until(&value, " ", &scheme) || !reader_is_nocase(scheme, "Basic")) {
        add_if_token(token, reader_trim(value));
        return;
    }
    if (buf_add_unbase64(&pair, reader_trim(value), BASE64_PADDED)) {
        struct reader password = buf_reader(&pair);
        if (reader_field(&password, ':', &user) && !add_if_token(token, password))
            add_if_token(token, user);
    }
}

void client_token_find(const struct client_request *request, const struct protocol *protocol,
                       struct buf *token)
{
    AUTO(buf) own = {0};

    if (protocol->find_token)
        protocol->find_token(request, &own);
    add_if_token(token, buf_reader(&own));
    for (size_t i = 0; i < request->headers.count && token->len == 0; i++)
        if (is_carrier(request, request->headers.at[i].name))
            search_value(reader_of_text(request->headers.at[i].value), token);
}

void client_token_remove_headers(struct client_request *request)
{
    for (size_t i = request->headers.count; i-- > 0;)
        if (is_carrier(request, request->headers.at[i].name))
            headers_remove_at(&request->headers, i);
}

static bool has_token(struct reader text)
{
    struct reader before, rest = text;

    return reader_until(&rest, TOKEN_AUTO, &before) || reader_until(&text, TOKEN_START, &before);
}

/* Anywhere in it, as in a cookie or an AWS signature, and also under Basic. */
static bool holds_chits(const struct header *header)
{
    struct reader value = reader_of_text(header->value), scheme;
    AUTO(buf) pair = {0};

    return has_token(value) ||
           (reader_until(&value, " ", &scheme) && reader_is_nocase(scheme, "Basic") &&
            buf_add_unbase64(&pair, reader_trim(value), BASE64_PADDED) &&
            has_token(buf_reader(&pair)));
}

bool client_token_is_own(const struct client_request *request)
{
    bool found = false;

    for (size_t i = 0; i < request->headers.count; i++) {
        const struct header *header = &request->headers.at[i];

        if (!is_carrier(request, header->name))
            continue;
        if (holds_chits(header))
            return false;
        found = true;
    }
    return found;
}

void client_token_remove_chits(struct client_request *request)
{
    for (size_t i = request->headers.count; i-- > 0;)
        if (holds_chits(&request->headers.at[i]))
            headers_remove_at(&request->headers, i);
}

static bool is_credential_parameter(struct reader pair)
{
    AUTO(buf) key = {0};
    struct reader name;

    if (reader_field(&pair, '=', &name))
        (void)query_add_decoded(&key, name);
    return query_key_reads_as(buf_text(&key), "access_token") ||
           query_key_reads_as(buf_text(&key), "private_token") ||
           query_key_reads_as(buf_text(&key), "job_token");
}

void client_token_remove_from_query(struct buf *query)
{
    struct reader rest = buf_reader(query), pair;
    struct buf kept = {0};
    bool found = false;

    while (reader_field(&rest, '&', &pair)) {
        if (is_credential_parameter(pair)) {
            found = true;
            continue;
        }
        buf_add_text(&kept, kept.len ? "&" : "");
        buf_add(&kept, pair.at, pair.left);
    }
    if (!found) {
        buf_drop(&kept);
        return;
    }
    buf_drop(query);
    *query = kept;
}
