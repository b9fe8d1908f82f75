#include "base/api.h"

#include "base/file.h"
#include "base/json.h"

#include <errno.h>

enum { REPLY_MAX = 256 << 20 };

void api_reply_drop(struct api_reply *reply)
{
    buf_drop(&reply->body);
}

static bool write_request(int fd, const char *method, const char *target, const json_t *body,
                          struct err *err)
{
    AUTO(buf) content = {0};
    AUTO(buf) request = {0};

    if (body)
        buf_add_json(&content, body);
    buf_printf(&request,
               "%s %s HTTP/1.1\r\nHost: chit\r\nConnection: close\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
               method, target, content.len, buf_text(&content));
    return buf_check(&content, err) && buf_check(&request, err) &&
           fd_write_all(fd, request.data, request.len, err);
}

/* Both APIs state the length of every reply, so a reply that was cut never looks complete. */
static bool split_reply(struct api_reply *reply)
{
    struct reader in = reader_of(reply->body.data, reply->body.len), head, line, name;
    uint64_t status, length = 0;

    if (!reader_until(&in, "\r\n\r\n", &head) || !reader_skip(&head, "HTTP/1.1 ") ||
        !reader_number(&head, 10, 599, &status))
        return false;
    while (reader_field(&head, '\n', &line)) {
        if (!reader_until(&line, ":", &name) || !reader_is_nocase(name, "Content-Length"))
            continue;
        line = reader_trim(line);
        if (!reader_number(&line, 10, REPLY_MAX, &length))
            return false;
    }
    if (in.left != length)
        return false;
    buf_consume(&reply->body, reply->body.len - in.left);
    reply->status = (unsigned)status;
    return true;
}

static bool unreachable(struct err *err)
{
    if (errno == EACCES)
        return err_set(err, ERR_FORBIDDEN, "ask the broker's admin for access to its socket", "%s",
                       err->message);
    return err_set(err, ERR_UNAVAILABLE, "check that the broker is running: chit status", "%s",
                   err->message);
}

bool api_send(const char *socket_path, const char *method, const char *target, const json_t *body,
              struct api_reply *reply, struct err *err)
{
    AUTO_CLOSE int fd = -1;
    json_auto_t *problem = NULL;

    reply->status = 0;
    buf_truncate(&reply->body, 0);
    if (!unix_connect(socket_path, &fd, err))
        return unreachable(err);
    /* A server that refuses early hangs up, which fails these; its reply still says why. */
    bool sent = write_request(fd, method, target, body, err);
    bool read = (sent || errno == EPIPE) && fd_read_all(fd, REPLY_MAX, &reply->body, err);
    if (!split_reply(reply))
        return err_set(err, ERR_UNAVAILABLE, "check that the broker is running: chit status",
                       "no whole reply from %s: %s", socket_path,
                       read ? "the connection closed" : err->message);
    if (reply->status / 100 == 2)
        return true;
    if (!json_parse(reader_of(reply->body.data, reply->body.len), &problem, err))
        return err_set(err, ERR_INTERNAL, "see the broker's log", "the broker answered %u",
                       reply->status);
    return err_from_problem(err, problem);
}

bool api_call(const char *socket_path, const char *method, const char *target, const json_t *body,
              json_t **out, struct err *err)
{
    AUTO(api_reply) reply = {0};

    if (!api_send(socket_path, method, target, body, &reply, err))
        return false;
    return !out || json_parse(reader_of_text(reply.body.len ? reply.body.data : "{}"), out, err);
}
