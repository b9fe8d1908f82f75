/* Requests as people write them, for `template explain` and a template's examples. Each becomes
 * the action that a gateway would send. */
#include "broker/policy/core/model.h"

#include <string.h>

#define FORMS_HINT                                                                                 \
    "write METHOD URL, fetch REPO, push REPO REF, query FIELD, mutation FIELD, "                   \
    "read s3://BUCKET/KEY or aws SERVICE:ACTION"
#define SOME_ID "1111111111111111111111111111111111111111"
#define NO_ID "0000000000000000000000000000000000000000"

struct request {
    const struct scope *const *scopes;
    size_t count;
    struct buf verb;
    struct reader rest;
    json_t *value;
    struct err *err;
};

static void request_drop(struct request *r)
{
    buf_drop(&r->verb);
    json_decref(r->value);
}

static bool take_word(struct reader *in, struct reader *out)
{
    reader_span(in, " ");
    return reader_field(in, ' ', out);
}

static bool put_text(const struct request *r, const char *key, const char *text)
{
    return put(r->value, key, json_text(text), r->err);
}

/* The first rule of the type, by preference one whose subject or service is `wanted`. */
static const struct rule *find_rule(const struct request *r, const struct rule_type *type,
                                    const char *wanted)
{
    const struct rule *first = NULL;

    for (size_t s = 0; s < r->count; s++) {
        for (size_t i = 0; i < r->scopes[s]->rule_count; i++) {
            const struct rule *rule = &r->scopes[s]->rules[i];

            if (rule->type != type)
                continue;
            if (text_equal(json_string_value(rule->ops), wanted) ||
                (rule->subject && pattern_matches(rule->subject, wanted)))
                return rule;
            first = first ? first : rule;
        }
    }
    return first;
}

/* Any origin will do for a scope without such a rule, since it refuses anyway. */
static bool put_origin_of(const struct request *r, const struct rule *rule)
{
    const char *origin = rule ? rule->origin : r->scopes[0]->rules[0].origin;
    const char *star = strchr(origin, '*');

    if (!star)
        return put_text(r, "origin", origin);
    return put(r->value, "origin",
               json_sprintf("%.*sany%s", (int)(star - origin), origin, star + 1), r->err);
}

/* Takes the origin off the front of a URL, if it is one. */
static bool take_origin(const struct request *r, struct reader *url)
{
    struct reader rest = *url, scheme;
    AUTO(buf) written = {0};
    AUTO(buf) origin = {0};

    if (reader_peek(url) == '/' || !reader_until(&rest, "://", &scheme))
        return true;
    while (rest.left && reader_peek(&rest) != '/' && reader_peek(&rest) != '?')
        if (!reader_take(&rest, 1, NULL))
            break;
    buf_add(&written, url->at, url->left - rest.left);
    *url = rest;
    return buf_check(&written, r->err) &&
           origin_normalise(buf_text(&written), false, &origin, r->err) &&
           put_buf(r->value, "origin", &origin, r->err);
}

static bool put_target(const struct request *r, const struct rule_type *type, const char *method,
                       const char *path)
{
    return put_text(r, "type", type->name) && put_text(r, "method", method) &&
           put_text(r, "path", path);
}

static bool put_repo(const struct request *r, struct reader repo, const char *op)
{
    reader_skip(&repo, "/");
    reader_chop(&repo, ".git");
    return put(r->value, "repo", json_bytes(repo), r->err) && put_text(r, "op", op);
}

static bool add_ref(const struct request *r, struct reader word, json_t *refs)
{
    bool deletes = reader_skip(&word, ":");
    struct reader rest = word;
    json_auto_t *update = json_object();
    AUTO(buf) name = {0};

    buf_add_text(&name, reader_skip(&rest, "refs/") ? "" : "refs/heads/");
    buf_add(&name, word.at, word.left);
    return put_buf(update, "ref", &name, r->err) &&
           put(update, "old", json_string(SOME_ID), r->err) &&
           put(update, "new", json_string(deletes ? NO_ID : SOME_ID), r->err) &&
           append(refs, MOVE(update), r->err);
}

static bool read_git(struct request *r, struct reader repo)
{
    bool push = text_equal(r->verb.data, "push");
    json_auto_t *refs = json_array();
    AUTO(buf) path = {0};
    struct reader word;

    if (!take_origin(r, &repo))
        return false;
    reader_skip(&repo, "/");
    reader_chop(&repo, "/");
    buf_printf(&path, "/%.*s/git-%s-pack", (int)repo.left, repo.at, push ? "receive" : "upload");
    if (!buf_check(&path, r->err) || !put_target(r, &git_rules, "POST", path.data) ||
        !put_repo(r, repo, r->verb.data))
        return false;
    if (!json_object_get(r->value, "origin") &&
        !put_origin_of(r, find_rule(r, &git_rules, json_get_string(r->value, "repo"))))
        return false;
    while (push && take_word(&r->rest, &word))
        if (!add_ref(r, word, refs))
            return false;
    return json_array_size(refs) == 0 || put(r->value, "refs", MOVE(refs), r->err);
}

/* A URL of smart git is read as a gateway reads it. */
static bool read_git_url(const struct request *r, struct reader path, struct reader query)
{
    bool discovery = reader_chop(&path, "/info/refs");
    bool push = discovery ? reader_is(query, "service=git-receive-pack")
                          : reader_chop(&path, "/git-receive-pack");
    bool fetch = !push && (discovery ? reader_is(query, "service=git-upload-pack")
                                     : reader_chop(&path, "/git-upload-pack"));

    if (!(push || fetch) || !text_equal(r->verb.data, discovery ? "GET" : "POST"))
        return true;
    return put_text(r, "type", "git") && put_repo(r, path, push ? "push" : "fetch");
}

/* The word after the URL of a COPY or MOVE. */
static bool read_destination(struct request *r)
{
    struct reader word;

    if ((!text_equal(r->verb.data, "COPY") && !text_equal(r->verb.data, "MOVE")) ||
        !take_word(&r->rest, &word))
        return true;
    if (reader_peek(&word) != '/')
        return err_set(r->err, ERR_USAGE, "write it like MOVE /files/a /files/b",
                       "the destination is not a path");
    return put(r->value, "destination", json_bytes(word), r->err);
}

static bool read_http(struct request *r, struct reader url)
{
    bool upgrade = text_equal(r->verb.data, "websocket");
    struct reader path, query = reader_of_text("");
    AUTO(buf) text = {0};

    if (!take_origin(r, &url))
        return false;
    path = url;
    if (reader_until(&url, "?", &path))
        query = url;
    buf_add(&text, path.at, path.left);
    buf_add_text(&text, path.left ? "" : "/");
    if (!buf_check(&text, r->err))
        return false;
    if (text.data[0] != '/')
        return err_set(r->err, ERR_USAGE, "start it with https://, or with / for a path alone",
                       "'%.120s' is not a URL", text.data);
    if (!json_object_get(r->value, "origin") &&
        !put_origin_of(r, find_rule(r, &http_rules, text.data)))
        return false;
    return put_target(r, &http_rules, upgrade ? "GET" : r->verb.data, text.data) &&
           (!upgrade || put(r->value, "upgrade", json_true(), r->err)) &&
           (!query.left || put(r->value, "query", json_bytes(query), r->err)) &&
           read_destination(r) && read_git_url(r, path, query);
}

/* Makes the one-entry list `key` and returns its entry, which has `op`. */
static json_t *put_entry(const struct request *r, const char *key)
{
    json_auto_t *list = json_array();

    if (!append(list, json_object(), r->err) ||
        !put(json_array_get(list, 0), "op", json_string(r->verb.data), r->err) ||
        !put(r->value, key, json_incref(list), r->err))
        return NULL;
    return json_array_get(list, 0);
}

static bool read_graphql(struct request *r, struct reader field)
{
    const struct rule *rule = find_rule(r, &graphql_rules, r->verb.data);
    json_t *operation = put_entry(r, "operations");

    if (!operation || !put(operation, "fields", json_array(), r->err))
        return false;
    do {
        if (!append(json_object_get(operation, "fields"), json_bytes(field), r->err))
            return false;
    } while (take_word(&r->rest, &field));
    return put_origin_of(r, rule) &&
           put_target(r, &graphql_rules, "POST", rule ? rule->subject : "/graphql");
}

static bool read_s3(struct request *r, struct reader first)
{
    /* A key may hold spaces, so it runs to the end. */
    struct reader key = reader_of(first.at, (size_t)(r->rest.at - first.at) + r->rest.left), bucket;
    json_t *object = put_entry(r, "objects");

    r->rest = reader_of_text("");
    if (!reader_skip(&key, "s3://") || !reader_field(&key, '/', &bucket))
        return err_set(r->err, ERR_USAGE, "write s3://BUCKET/KEY; to delete a ref, push REPO :REF",
                       "%s needs an S3 key", r->verb.data);
    return object && put(object, "bucket", json_bytes(bucket), r->err) &&
           put(object, "key", json_bytes(key), r->err) &&
           put_origin_of(r, find_rule(r, &s3_rules, json_get_string(object, "bucket"))) &&
           put_target(r, &s3_rules, "GET", "/");
}

static bool read_aws(struct request *r, struct reader name)
{
    struct reader service;

    if (!reader_until(&name, ":", &service) || name.left == 0)
        return err_set(r->err, ERR_USAGE, "write it like aws dynamodb:GetItem",
                       "aws needs a service and an action");
    return put(r->value, "service", json_bytes(service), r->err) &&
           put(r->value, "operation", json_bytes(name), r->err) &&
           put_origin_of(r, find_rule(r, &aws_rules, json_get_string(r->value, "service"))) &&
           put_target(r, &aws_rules, "POST", "/");
}

static bool read_words(struct request *r)
{
    static const struct {
        const char *verb;
        bool (*read)(struct request *r, struct reader first);
    } forms[] = {
        {"fetch", read_git},        {"push", read_git},  {"query", read_graphql},
        {"mutation", read_graphql}, {"read", read_s3},   {"list", read_s3},
        {"write", read_s3},         {"delete", read_s3}, {"aws", read_aws},
        {"websocket", read_http},
    };
    struct reader verb, first;

    reader_skip(&r->rest, "git ");
    if (!take_word(&r->rest, &verb) || !take_word(&r->rest, &first))
        return err_set(r->err, ERR_USAGE, FORMS_HINT, "a request has at least two words");
    buf_add(&r->verb, verb.at, verb.left);
    if (!buf_check(&r->verb, r->err))
        return false;
    for (size_t i = 0; i < COUNT(forms); i++)
        if (text_equal(forms[i].verb, r->verb.data))
            return forms[i].read(r, first);
    if (!text_only(r->verb.data, UPPER))
        return err_set(r->err, ERR_USAGE, FORMS_HINT,
                       "'%.40s' is neither an operation nor a method in capitals", r->verb.data);
    return read_http(r, first);
}

/* A gateway would read such a request by its body, so its URL alone has no verdict. */
static bool check_not_claimed(const struct request *r, const struct action *action)
{
    if (action->type != &http_rules || action->flaw)
        return true;
    const struct rule_type *type = policy_find_claim(r->scopes, r->count, action);
    bool lfs = strstr(action->raw_path, "/info/lfs/") != NULL;

    return !type || (type == &git_rules && !lfs) ||
           err_set(r->err, ERR_USAGE, FORMS_HINT,
                   "%s rules judge this URL, by what the request does there", type->name);
}

bool request_parse(const char *words, const struct scope *const *scopes, size_t count,
                   struct action **out, struct err *err)
{
    AUTO(request) r = {scopes, count, .rest = reader_trim(reader_of_text(words)),
                       .value = json_object(), .err = err};
    AUTO(action) *action = NULL;

    if (!read_words(&r))
        return false;
    if (reader_trim(r.rest).left)
        return err_set(err, ERR_USAGE, FORMS_HINT, "the request has a word too many");
    if (!action_parse(r.value, &action, err) || !check_not_claimed(&r, action))
        return false;
    *out = MOVE(action);
    return true;
}
