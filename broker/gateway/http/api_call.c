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
bool api_call_read(const struct client_request *request, struct keeper_question *question,
                   struct err *err)
{
    for (size_t i = 0; i < COUNT(calls); i++) {
        if (!path_matches(&calls[i], request->path.data, &question->argument))
            continue;
        if (!text_equal(request->method, calls[i].method)) {
            err_set(err, ERR_METHOD, "", "%s does not take %s", calls[i].path, request->method);
            return err_hint(err, "use %s", calls[i].method);
        }
        question->type = ASK_API;
        question->call = calls[i].name;
        question->body = request->body;
        return true;
    }
    return err_set(
        err, ERR_NOT_FOUND,
        "GET /v1/grants says what this task may do; to reach an upstream, use this socket as "
        "an HTTP proxy",
        "the agent API has no such path");
}
