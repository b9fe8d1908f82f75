#include "broker/gateway/keeper_link/keeper_json.h"

#include "broker/gateway/body/mask_known.h"
#include "broker/gateway/http/follow.h"
#include "broker/gateway/keeper_link/route_table.h"

#include <string.h>

enum { RECORDED_PATH_MAX = 1024 };

static bool call_to_json(const struct keeper_question *question, json_t **out, struct err *err)
{
    json_auto_t *body = question->body.left ? NULL : json_object();

    if (!body && !json_parse(question->body, &body, err))
        return false;
    if (json_is_array(body))
        return err_set(err, ERR_MALFORMED, "send one JSON object", "the body is an array");
    *out = json_pack("{s:s, s:s, s:O, s:i, s:o*}", "op", "api", "call", question->call, "body",
                     body, "pid", (int)question->pid, "arg", json_text(question->argument));
    return true;
}

static json_t *optional_text(const char *text)
{
    return text && text[0] ? json_bytes(reader_of(text, strnlen(text, RECORDED_PATH_MAX))) : NULL;
}

bool question_to_json(const struct keeper_question *question, json_t **out, struct err *err)
{
    switch (question->type) {
    case ASK_CONNECT:
        *out = json_pack("{s:s, s:s}", "op", "connect", "origin", question->origin);
        break;
    case ASK_USE:
        *out = json_pack("{s:s, s:O, s:s*, s:o*, s:o*}", "op", "use", "action", question->action,
                         "followed", question->followed, "token",
                         question->token.left ? json_bytes(question->token) : NULL, "continues",
                         question->continues ? json_integer(question->continues) : NULL);
        break;
    case ASK_REFUSE:
        *out = json_pack("{s:s, s:o, s:s*, s:o*, s:o*}", "op", "refuse", "error",
                         err_to_problem(question->refusal), "origin", question->origin, "method",
                         optional_text(question->method), "path", optional_text(question->path));
        break;
    case ASK_OTHER_USER:
        *out = json_pack("{s:s, s:I, s:I}", "op", "strangers", "uid", (json_int_t)question->uid,
                         "count", (json_int_t)question->count);
        break;
    case ASK_API:
        return call_to_json(question, out, err);
    }
    return *out || err_set(err, ERR_INTERNAL, "report this fault", "an ask cannot be written");
}

json_t *result_to_json(const struct use_result *result)
{
    json_t *reasons = result->verdicts ? json_array() : NULL;

    for (size_t i = 0; i < result->reason_count; i++)
        json_array_append_new(reasons, json_bytes(result->reasons[i]));
    return json_pack(
        "{s:s, s:I, s:i, s:i, s:I, s:I, s:I, s:o*, s:o*}", "op", "result", "use",
        (json_int_t)result->use, "status", (int)result->status, "sends", result->sends, "bytes_up",
        (json_int_t)result->bytes_up, "bytes_down", (json_int_t)result->bytes_down, "duration_ms",
        (json_int_t)result->duration, "error", json_text(result->error), "push",
        reasons ? json_pack("{s:s, s:o}", "verdicts", result->verdicts, "reasons", reasons) : NULL);
}

static const char **strings_from_json(const json_t *array, struct arena *arena)
{
    const char **strings = arena_alloc(arena, json_array_size(array), sizeof *strings);

    for (size_t i = 0; i < json_array_size(array); i++)
        strings[i] = arena_text(arena, json_string_value(json_array_get(array, i)) ?: "");
    return strings;
}

static bool permit_from_json(const json_t *message, struct permit *permit)
{
    const json_t *follow = json_object_get(message, "follow");

    permit->use = json_get_integer(message, "use");
    permit->lease = arena_text(&permit->arena, json_get_string(message, "lease"));
    permit->grant = arena_text(&permit->arena, json_get_string(message, "grant"));
    permit->credential = json_incref(json_object_get(message, "credential"));
    permit->follow = strings_from_json(follow, &permit->arena);
    permit->follow_count = json_array_size(follow);
    permit->may_reach_private = json_is_false(json_object_get(message, "guard_address"));
    permit->fresh_ms = json_get_integer(message, "fresh_ms");
    permit->lease_ms = json_get_integer(message, "lease_ms");
    return permit->use > 0 && permit->lease && permit->grant;
}

void decision_from_json(const json_t *message, enum question_type asked,
                        struct keeper_decision *out)
{
    const json_t *problem = json_object_get(message, "error");

    out->allowed = !problem && (asked != ASK_USE || permit_from_json(message, &out->permit));
    if (!out->allowed) {
        err_from_problem(&out->refusal, problem);
        out->retry_after = json_get_integer(message, "retry_after");
    } else if (asked == ASK_API) {
        out->status = (unsigned)json_get_integer(message, "status");
        if (json_object_get(message, "body"))
            buf_add_json(&out->body, json_object_get(message, "body"));
    }
}

static json_t *headers_to_json(const struct headers *headers)
{
    json_t *object = json_object();

    for (size_t i = 0; i < headers->count; i++)
        json_object_set_new(object, headers->at[i].name, json_string(headers->at[i].value));
    return object;
}

static void headers_from_json(json_t *object, struct headers *out)
{
    const char *name;
    json_t *value;

    json_object_foreach (object, name, value)
        if (json_is_string(value))
            headers_add(out, reader_of_text(name), reader_of_text(json_string_value(value)));
}

/* Every string here is ASCII or came from JSON. */
json_t *followed_to_json(void)
{
    json_t *entries = json_array();

    LIST_EACH (url, follow_list(), followed_url, node) {
        json_t *next = url->next.href ? json_pack("{s:s, s:o}", "href", url->next.href, "header",
                                                  headers_to_json(&url->next.headers))
                                      : NULL;

        json_array_append_new(entries,
                              json_pack("{s:s, s:s, s:I, s:s, s:s, s:s, s:s, s:o, s:o*}", "grant",
                                        url->grant, "lease", url->lease, "until",
                                        (json_int_t)url->until, "method", url->method, "origin",
                                        url->origin, "path", url->path, "query", url->query,
                                        "headers", headers_to_json(&url->headers), "verify", next));
    }
    return entries;
}

static void followed_from_json(const json_t *entry)
{
    const json_t *next = json_object_get(entry, "verify");
    struct followed_url url = {
        .grant = json_get_string(entry, "grant") ?: "",
        .lease = json_get_string(entry, "lease") ?: "",
        .until = json_get_integer(entry, "until"),
        .method = json_get_string(entry, "method") ?: "",
        .origin = json_get_string(entry, "origin") ?: "",
        .path = json_get_string(entry, "path") ?: "",
        .query = json_get_string(entry, "query") ?: "",
        .next.href = json_get_string(next, "href"),
    };

    headers_from_json(json_object_get(entry, "headers"), &url.headers);
    headers_from_json(json_object_get(next, "header"), &url.next.headers);
    follow_keep(&url);
    headers_drop(&url.headers);
    headers_drop(&url.next.headers);
}

void hello_from_json(const json_t *message, struct arena *arena, struct keeper_hello *out)
{
    const json_t *ca = json_object_get(message, "ca"), *listed = json_object_get(message, "uids");
    uid_t *uids = arena_alloc(arena, json_array_size(listed), sizeof *uids);
    const json_t *value;
    size_t i;

    *out = (struct keeper_hello){.uids = uids,
                                 .ca_cert = json_get_string(ca, "cert"),
                                 .ca_key = json_get_string(ca, "key"),
                                 .upstream = json_object_get(message, "upstream")};
    json_array_foreach (listed, i, value)
        if (json_is_integer(value) && json_integer_value(value) == (uid_t)json_integer_value(value))
            uids[out->uid_count++] = (uid_t)json_integer_value(value);
    json_array_foreach (json_object_get(message, "followed"), i, value)
        followed_from_json(value);
}

static void routes_from_json(const json_t *list)
{
    const json_t *route;
    size_t i;

    routes_clear();
    json_array_foreach (list, i, route)
        routes_add(&(struct origin_route){.origin = json_get_string(route, "origin"),
                                          .rule = json_get_string(route, "rule"),
                                          .header = json_get_string(route, "header"),
                                          .path = json_get_string(route, "path"),
                                          .service = json_get_string(route, "service"),
                                          .bucket = json_get_string(route, "bucket"),
                                          .bucket_in_host = json_get_bool(route, "virtual")});
}

static bool known_from_json(const char *name, const json_t *entry, struct err *err)
{
    const json_t *grants = json_object_get(entry, "grants");
    const json_t *listed = json_object_get(entry, "prints");
    AUTO(arena) arena = {0};
    struct fingerprint *prints = arena_alloc(&arena, json_array_size(listed), sizeof *prints);

    for (size_t i = 0; i < json_array_size(listed); i++)
        if (!fingerprint_read(json_array_get(listed, i), &prints[i]))
            return err_set(err, ERR_MALFORMED, "report this fault", "a fingerprint is not valid");
    mask_known_add(name, strings_from_json(grants, &arena), json_array_size(grants), prints,
                   json_array_size(listed));
    return true;
}

bool tables_from_json(const json_t *message, struct err *err)
{
    const json_t *mask = json_object_get(message, "mask");
    const char *key = json_get_string(mask, "key"), *name;
    json_t *entry;

    if (json_object_get(message, "routes"))
        routes_from_json(json_object_get(message, "routes"));
    /* With a key the list is whole. Without, it changes the last one. */
    if (key) {
        fingerprint_set_key(key);
        mask_known_remove(NULL);
    }
    json_object_foreach (json_object_get(mask, "credentials"), name, entry) {
        if (!key)
            mask_known_remove(name);
        if (!json_is_null(entry) && !known_from_json(name, entry, err))
            return false;
    }
    return true;
}
