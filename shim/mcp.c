#include "shim/mcp.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "shim/mcp_tools.h"

#define META "io.modelcontextprotocol/"
#define CURRENT_VERSION "2026-07-28"
#define INSTRUCTIONS                                                                               \
    "This sandbox has no network of its own; a broker passes on what its grants allow. Use "       \
    "list_grants to see them, and explain_refusal when something is refused."

/* Newest first. */
static const char *const LEGACY_VERSIONS[] = {"2025-11-25", "2025-06-18", "2025-03-26",
                                              "2024-11-05"};

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_UNKNOWN_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
};

/* Takes `data`, which may be NULL. */
static json_t *failure(json_t *id, int code, const char *message, json_t *data)
{
    return json_pack("{s:s, s:O?, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id", id, "error", "code",
                     code, "message", json_text(message), "data", data);
}

static json_t *server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "chit", "version", CHIT_VERSION);
}

static const char *legacy_version(const char *asked)
{
    for (size_t i = 0; i < COUNT(LEGACY_VERSIONS); i++)
        if (text_equal(LEGACY_VERSIONS[i], asked))
            return LEGACY_VERSIONS[i];
    return NULL;
}

static json_t *supported_versions(void)
{
    json_t *versions = json_pack("[s]", CURRENT_VERSION);

    for (size_t i = 0; i < COUNT(LEGACY_VERSIONS); i++)
        json_array_append_new(versions, json_string(LEGACY_VERSIONS[i]));
    return versions;
}

static json_t *initialize(const json_t *params)
{
    const char *version = legacy_version(json_get_string(params, "protocolVersion"));

    return json_pack("{s:s, s:{s:{}}, s:o, s:s}", "protocolVersion",
                     version ? version : LEGACY_VERSIONS[0], "capabilities", "tools", "serverInfo",
                     server_info(), "instructions", INSTRUCTIONS);
}

/* `is_current` says that the request is of CURRENT_VERSION, and not of an older revision. */
static json_t *run_method(json_t *id, const char *name, bool is_current, const json_t *params)
{
    json_t *result;

    if (!is_current && text_equal(name, "initialize"))
        result = initialize(params);
    else if (!is_current && text_equal(name, "ping"))
        result = json_object();
    else if (is_current && text_equal(name, "server/discover"))
        result = json_pack("{s:o, s:{s:{}}, s:s}", "supportedVersions", supported_versions(),
                           "capabilities", "tools", "instructions", INSTRUCTIONS);
    else if (text_equal(name, "tools/list"))
        result = json_pack("{s:o}", "tools", mcp_list_tools());
    else if (text_equal(name, "tools/call"))
        result =
            mcp_call_tool(json_get_string(params, "name"), json_object_get(params, "arguments"));
    else
        return failure(id, RPC_UNKNOWN_METHOD, "no such method", NULL);
    if (!result)
        return failure(id, RPC_INVALID_PARAMS, "no such tool; see tools/list", NULL);
    if (is_current)
        json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
                                                 "_meta", META "serverInfo", server_info()));
    if (is_current && !text_equal(name, "tools/call"))
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", HOUR_MS, "cacheScope", "public"));
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

static json_t *answer_request(json_t *id, const char *name, const json_t *params)
{
    const json_t *meta = json_object_get(params, "_meta");
    const char *version = json_get_string(meta, META "protocolVersion");
    const bool is_current =
        text_equal(name, "server/discover") || text_equal(version, CURRENT_VERSION);

    if (version && !legacy_version(version) && !text_equal(version, CURRENT_VERSION))
        return failure(
            id, RPC_UNSUPPORTED_VERSION, "unsupported protocol version",
            json_pack("{s:o, s:s}", "supported", supported_versions(), "requested", version));
    if (is_current &&
        (!version || !json_is_object(json_object_get(meta, META "clientCapabilities"))))
        return failure(id, RPC_INVALID_PARAMS,
                       "_meta needs " META "protocolVersion and " META "clientCapabilities", NULL);
    return run_method(id, name, is_current, params);
}

static json_t *answer_message(const json_t *message)
{
    const char *method = json_get_string(message, "method");
    json_t *id = json_object_get(message, "id");
    const bool has_id = json_is_string(id) || json_is_number(id);
    const bool is_response =
        json_object_get(message, "result") || json_object_get(message, "error");

    if (method ? !id : is_response)
        return NULL;
    if (!method || !has_id || !text_equal(json_get_string(message, "jsonrpc"), "2.0"))
        return failure(has_id ? id : NULL, RPC_INVALID_REQUEST, "not a JSON-RPC 2.0 request", NULL);
    return answer_request(id, method, json_object_get(message, "params"));
}

json_t *mcp_answer(struct reader line)
{
    json_auto_t *message = NULL, *answers = NULL;
    struct err err;

    if (reader_trim(line).left == 0)
        return NULL;
    if (!json_parse(line, &message, &err))
        return failure(NULL, RPC_PARSE_ERROR, err.message, NULL);
    if (json_array_size(message) == 0)
        return answer_message(message);
    /* Revision 2025-03-26 has batches. */
    answers = json_array();
    for (size_t i = 0; i < json_array_size(message); i++) {
        json_t *answer = answer_message(json_array_get(message, i));
        if (answer)
            json_array_append_new(answers, answer);
    }
    return json_array_size(answers) ? MOVE(answers) : NULL;
}
