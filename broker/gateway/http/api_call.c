#include "broker/gateway/http/api_call.h"

#include "base/text.h"

#include <string.h>

static const struct api_path {
    const char *method, *path; /* a path that ends in '/' is followed by one argument */
    const char *name;
} calls[] = {
    {"GET", "/v1/grants", "grants"},
    {"POST", "/v1/leases", "lease.issue"},
    {"DELETE", "/v1/leases/", "lease.return"},
    {"POST", "/v1/credentials", "credential"},
    {"GET", "/v1/why", "why"},
    {"POST", "/v1/subtasks", "subtask.create"},
    {"DELETE", "/v1/subtasks/", "subtask.end"},
};

static bool path_matches(const struct api_path *call, const char *path, const char **argument)
{
    size_t len = strlen(call->path);

    *argument = NULL;
    if (call->path[len - 1] != '/')
        return text_equal(path, call->path);
    if (!text_starts(path, call->path) || !path[len] || strchr(path + len, '/'))
        return false;
    *argument = path + len;
    return true;
}

/* The errors do not quote the path, which may hold a token. */
static const struct api_path *find_call(const struct client_request *request, const char **argument,
                                        struct err *err)
{
    for (size_t i = 0; i < COUNT(calls); i++) {
        if (!path_matches(&calls[i], request->path.data, argument))
            continue;
        if (text_equal(request->method, calls[i].method))
            return &calls[i];
        err_set(err, ERR_METHOD, "", "%s does not take %s", calls[i].path, request->method);
        err_hint(err, "use %s", calls[i].method);
        return NULL;
    }
    err_set(err, ERR_NOT_FOUND,
            "GET /v1/grants says what this task may do; to reach an upstream, use this socket as "
            "an HTTP proxy",
            "the agent API has no such path");
    return NULL;
}

bool agent_api_message(const struct client_request *request, pid_t peer, json_t **out,
                       struct err *err)
{
    const char *argument;
    const struct api_path *call = find_call(request, &argument, err);
    json_auto_t *body = NULL;

    if (!call)
        return false;
    if (request->body.len == 0)
        body = json_object();
    else if (!json_parse(reader_of(request->body.data, request->body.len), &body, err))
        return false;
    if (json_is_array(body))
        return err_set(err, ERR_MALFORMED, "send one JSON object", "the body is an array");
    json_auto_t *message = json_pack("{s:s, s:s, s:O, s:i}", "op", "api", "call", call->name,
                                     "body", body, "pid", (int)peer);
    if (!message || (argument && json_object_set_new(message, "arg", json_string(argument)) != 0))
        return err_no_memory(err);
    *out = MOVE(message);
    return true;
}
