#include "broker/gateway/http/api_call.h"

#include "base/json.h"
#include "base/text.h"

static const struct api_path {
    const char *method, *path; /* a path that ends in '/' is followed by one argument */
} calls[AGENT_CALLS] = {
    [CALL_GRANTS] = {"GET", "/v1/grants"},
    [CALL_LEASE_ISSUE] = {"POST", "/v1/leases"},
    [CALL_LEASE_RETURN] = {"DELETE", "/v1/leases/"},
    [CALL_CREDENTIAL] = {"POST", "/v1/credentials"},
    [CALL_WHY] = {"GET", "/v1/why"},
    [CALL_SUBTASK_CREATE] = {"POST", "/v1/subtasks"},
    [CALL_SUBTASK_END] = {"DELETE", "/v1/subtasks/"},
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

/* The keeper gets the object written anew, so none of the client's own bytes reach its parser. */
static bool read_body(struct client_request *request, const char **out, struct err *err)
{
    json_auto_t *body = NULL;
    AUTO(buf) text = {0};

    if (!json_parse(request->body, &body, err))
        return false;
    if (json_is_array(body))
        return err_set(err, ERR_MALFORMED, "send one JSON object", "the body is an array");
    buf_add_json(&text, body);
    *out = arena_text(&request->arena, text.data);
    return true;
}

/* The errors do not quote the path, which may hold a token. */
bool api_call_read(struct client_request *request, struct agent_call_ask *out, struct err *err)
{
    for (size_t i = 0; i < COUNT(calls); i++) {
        if (!path_matches(&calls[i], request->path.data, &out->argument))
            continue;
        if (!text_equal(request->method, calls[i].method)) {
            err_set(err, ERR_METHOD, "", "%s does not take %s", calls[i].path, request->method);
            return err_hint(err, "use %s", calls[i].method);
        }
        out->call = (enum agent_call)i;
        return request->body.left == 0 || read_body(request, &out->body, err);
    }
    return err_set(
        err, ERR_NOT_FOUND,
        "GET /v1/grants says what this task may do; to reach an upstream, use this socket as "
        "an HTTP proxy",
        "the agent API has no such path");
}
