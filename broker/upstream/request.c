#include "broker/upstream/request.h"

#include "base/clock.h"
#include "base/json.h"

#include <ctype.h>
#include <sys/param.h>

struct sending {
    CURL *easy;
    struct curl_slist *headers;
    struct response *response;
    size_t received;
};

static void sending_drop(struct sending *sending)
{
    curl_easy_cleanup(sending->easy);
    curl_slist_free_all(sending->headers);
}

void response_drop(struct response *response)
{
    json_decref(response->headers);
    buf_drop(&response->body);
    *response = (struct response){0};
}

/* Called before each sending. A second call means that libcurl is about to retry. */
static int on_connected(void *context, UNUSED char *address, UNUSED char *local_address,
                        UNUSED int port, UNUSED int local_port)
{
    struct sending *sending = context;

    if (sending->response->sent)
        return CURL_PREREQFUNC_ABORT;
    sending->response->sent = true;
    return CURL_PREREQFUNC_OK;
}

static bool has_room(struct sending *sending, size_t len)
{
    sending->received += len;
    return sending->received <= RESPONSE_MAX;
}

static size_t on_header(char *bytes, size_t size, size_t count, void *context)
{
    struct sending *sending = context;
    struct reader line = reader_of(bytes, size * count), name;
    AUTO(buf) key = {0};

    if (!has_room(sending, line.left))
        return 0;
    if (!reader_until(&line, ":", &name))
        return size * count;
    for (uint8_t byte; reader_byte(&name, &byte);)
        buf_add_char(&key, (char)(isgraph(byte) ? tolower(byte) : '?'));
    json_object_set_new(sending->response->headers, buf_text(&key), json_bytes(reader_trim(line)));
    return size * count;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *context)
{
    struct sending *sending = context;

    if (!has_room(sending, size * count))
        return 0;
    buf_add(&sending->response->body, bytes, size * count);
    return size * count;
}

static bool add_header(struct sending *sending, const char *line, struct err *err)
{
    /* libcurl would send these as they are. */
    if (strpbrk(line, "\r\n"))
        return err_set(err, ERR_MALFORMED, "check the secret and its settings",
                       "a header of the upstream request has a line break");
    sending->headers = allocated(curl_slist_append(sending->headers, line));
    return true;
}

static bool set_body(CURL *easy, const struct request *request)
{
    if (request->body.left == 0 && request->method[0] != 'P') /* POST, PUT and PATCH have one */
        return true;
    return !curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)request->body.left) &&
           !curl_easy_setopt(easy, CURLOPT_POSTFIELDS,
                             request->body.left ? (const char *)request->body.at : "");
}

static bool prepare(struct sending *sending, const struct request *request, struct err *err)
{
    long timeout = request->timeout ? request->timeout : REQUEST_TIMEOUT_MS;
    CURL *easy = sending->easy;

    if (!add_header(sending, "Expect:", err))
        return false;
    for (const char *const *line = request->headers; line && *line; line++)
        if (!add_header(sending, *line, err))
            return false;
    if (curl_easy_setopt(easy, CURLOPT_URL, request->url) ||
        curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method) ||
        curl_easy_setopt(easy, CURLOPT_HTTPHEADER, sending->headers) ||
        curl_easy_setopt(easy, CURLOPT_USERAGENT, "chit/" CHIT_VERSION) ||
        curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)REQUEST_CONNECT_TIMEOUT_MS) ||
        curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, timeout) ||
        curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected) ||
        curl_easy_setopt(easy, CURLOPT_PREREQDATA, sending) ||
        curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) ||
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, sending) ||
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body) ||
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, sending) || !set_body(easy, request))
        return err_set(err, ERR_INTERNAL, "check the installation", "libcurl refused a setting");
    return true;
}

static int64_t http_date(const char *text)
{
    time_t seconds = text ? curl_getdate(text, NULL) : -1;

    return seconds > 0 ? (int64_t)seconds * SECOND_MS : 0;
}

/* A date is measured from the server's own clock where it gives that. */
static int64_t retry_after(const struct response *response)
{
    const char *text = json_get_string(response->headers, "retry-after");
    struct reader in = reader_of_text(text);
    uint64_t seconds = 0;
    int64_t wait = 0;

    if (reader_number(&in, 10, UINT32_MAX, &seconds) && in.left == 0)
        wait = (int64_t)seconds * SECOND_MS;
    else
        wait = http_date(text) - (response->date ? response->date : clock_wall());
    return MAX(0, MIN(wait, RETRY_AFTER_MAX_MS));
}

bool request_send(const struct upstream *upstream, const struct request *request,
                  struct response *response, struct err *err)
{
    AUTO(sending) sending = {.easy = allocated(curl_easy_init()), .response = response};
    long status = 0;

    response_drop(response);
    response->headers = json_object();
    if (!upstream_configure(upstream, sending.easy, err) || !prepare(&sending, request, err))
        return false;
    CURLcode code = curl_easy_perform(sending.easy);
    if (sending.received > RESPONSE_MAX)
        return err_set(err, ERR_UPSTREAM, "check the secret's URLs",
                       "the upstream's reply is longer than %d bytes", RESPONSE_MAX);
    if (code != CURLE_OK)
        return upstream_failure(sending.easy, code, err);
    (void)curl_easy_getinfo(sending.easy, CURLINFO_RESPONSE_CODE, &status);
    response->status = (unsigned)status;
    response->date = http_date(json_get_string(response->headers, "date"));
    response->retry_after = retry_after(response);
    return true;
}
