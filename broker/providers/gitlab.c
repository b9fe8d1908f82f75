/* `gitlab`: a project access token with the least role and scopes, made with a personal token. */
#include "base/clock.h"
#include "broker/providers/input.h"
#include "broker/providers/narrowing.h"
#include "broker/providers/rest.h"

#include <sys/param.h>

enum {
    REPORTER = 20,
    DEVELOPER = 30,
    DAY_MS = 24 * HOUR_MS,
    GITLAB_PAGE_SIZE = 100,
    GITLAB_LISTINGS_MAX = 50
};

#define RIGHTS_HINT                                                                                \
    "check the project's path, that the token's user is its Maintainer, and that its plan has "    \
    "project access tokens"

static bool parse(struct secret *secret, struct reader input, struct err *err)
{
    return settings_api_url(secret, "/api/v4", err) && input_token(input, &secret->material, err);
}

struct gitlab_need {
    struct buf project; /* its path or its number, not encoded */
    json_t *scopes;
    int level;
};

static void gitlab_need_drop(struct gitlab_need *need)
{
    buf_drop(&need->project);
    json_decref(need->scopes);
}

static bool is_project(struct reader text)
{
    struct reader segment;

    if (text.left == 0 || reader_chop(&text, "/"))
        return false;
    while (reader_field(&text, '/', &segment))
        if (!is_plain_name(segment, "-_.+"))
            return false;
    return true;
}

static bool need_project(struct gitlab_need *need, struct reader project, struct err *err)
{
    if (!is_project(project))
        return err_set(err, ERR_MALFORMED, "use a parameter for the project, not a wildcard",
                       "a GitLab token can be narrowed only to one whole project path or number");
    if (need->project.len && !reader_is_nocase(project, need->project.data))
        return err_set(err, ERR_MALFORMED,
                       "use one template for each project; if both are the same, set mint.project",
                       "a GitLab token covers one project, not both %s and %.*s",
                       need->project.data, (int)project.left, project.at);
    if (need->project.len == 0)
        buf_add(&need->project, project.at, project.left);
    return true;
}

static bool project_of_rule(struct gitlab_need *need, const json_t *rule, const char *api_url,
                            struct err *err)
{
    AUTO(buf) decoded = {0};
    struct reader path, id;

    if (json_object_get(rule, "git"))
        return need_project(need, reader_of_text(json_get_string(rule, "repo")), err);
    if (!rule_api_path(rule, api_url, "/projects/", &path) || !reader_field(&path, '/', &id))
        return true;
    if (!buf_add_unpercent(&decoded, id))
        buf_truncate(&decoded, 0);
    return need_project(need, buf_reader(&decoded), err);
}

static bool find_project(struct gitlab_need *need, const struct secret *secret, const json_t *bound,
                         struct err *err)
{
    const json_t *rules = json_object_get(bound, "allow");
    const char *given = mint_text(bound, "project");

    if (!mint_word(bound, "project", err))
        return false;
    if (given)
        return need_project(need, reader_of_text(given), err) || err_prefix(err, "mint.project");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (!project_of_rule(need, json_array_get(rules, i), secret_setting(secret, "api_url"),
                             err))
            return err_prefix(err, "allow[%zu]", i);
    return need->project.len ||
           err_set(err, ERR_MALFORMED, "add \"mint\": {\"project\": \"GROUP/NAME\"}",
                   "no rule names a project to narrow the GitLab token to");
}

static void rights_from_rules(struct gitlab_need *need, const json_t *rules)
{
    static const char *const git_scopes[] = {NULL, "read_repository", "write_repository"};
    static const char *const api_scopes[] = {NULL, "read_api", "api"};
    enum access git = ACCESS_NONE, api = ACCESS_NONE;

    JSON_EACH (i, rule, rules) {
        enum access *most = json_object_get(rule, "git") ? &git : &api;

        *most = MAX(*most, rule_access(rule));
    }
    need->level = MAX(git, api) == ACCESS_WRITE ? DEVELOPER : REPORTER;
    need->scopes = json_pack("[s*, s*]", git_scopes[git], api_scopes[api]);
}

static bool rights_from_mint(struct gitlab_need *need, const json_t *bound, struct err *err)
{
    static const struct {
        const char *name;
        int level;
    } roles[] = {{"guest", 10},
                 {"planner", 15},
                 {"reporter", REPORTER},
                 {"developer", DEVELOPER},
                 {"maintainer", 40}};
    json_t *scopes = mint_value(bound, "scopes");
    const char *role = mint_text(bound, "role");

    if (!mint_words(bound, "scopes", err) || !mint_word(bound, "role", err))
        return false;
    if (scopes && (json_array_size(scopes) == 0 || json_has_string(scopes, "self_rotate")))
        return err_set(
            err, ERR_MALFORMED, "list scopes such as read_repository, or leave it out",
            "mint.scopes may not be empty, nor hold self_rotate, which outlives a lease");
    if (scopes) {
        json_decref(need->scopes);
        need->scopes = json_incref(scopes);
    }
    for (size_t i = 0; i < COUNT(roles); i++) {
        if (text_equal(role, roles[i].name)) {
            need->level = roles[i].level;
            return true;
        }
    }
    return !role ||
           err_set(err, ERR_MALFORMED, "use guest, planner, reporter, developer or maintainer",
                   "mint.role cannot be %s", role);
}

static bool find_need(const struct secret *secret, const json_t *bound, struct gitlab_need *need,
                      struct err *err)
{
    static const char *const keys[] = {"project", "role", "scopes", NULL};

    rights_from_rules(need, json_object_get(bound, "allow"));
    return mint_only(bound, keys, err) && find_project(need, secret, bound, err) &&
           rights_from_mint(need, bound, err);
}

static bool check(const struct secret *secret, const json_t *bound, struct err *err)
{
    AUTO(gitlab_need) need = {0};

    return find_need(secret, bound, &need, err);
}

/* Signs in, and gives the path of the project's tokens. */
static bool begin(struct rest *rest, struct gitlab_need *need, struct buf *url, struct err *err)
{
    const struct secret *secret = rest->mint->secret;

    if (!find_need(secret, rest->mint->bound, need, err))
        return false;
    rest_use_token(rest, "PRIVATE-TOKEN:", secret_material(secret, "token"));
    buf_add_text(url, "/projects/");
    buf_add_percent(url, reader_of_text(need->project.data), "");
    buf_add_text(url, "/access_tokens");
    return true;
}

/* A token dies at the start of its date, in UTC. Gives 0 for no date. */
static int64_t reply_expiry(const json_t *reply)
{
    AUTO_FREE char *text =
        text_format("%.10sT00:00:00Z", json_get_string(reply, "expires_at") ?: "");
    int64_t time = 0;

    return time_parse(text, &time, IGNORE_ERR) ? time : 0;
}

static bool is_narrow(const json_t *reply, const struct gitlab_need *need, int64_t midnight,
                      struct err *err)
{
    const json_t *scopes = json_object_get(reply, "scopes");
    const char *extra = first_extra(scopes, need->scopes);
    int64_t level = json_get_integer(reply, "access_level"), expiry = reply_expiry(reply);

    if (!json_is_array(scopes) || level <= 0)
        return err_set(err, ERR_UPSTREAM, BROADER_HINT, "GitLab did not state the token's rights");
    if (extra)
        return fail_broader(err, "GitLab", "the scope ", extra);
    if (level > need->level || expiry == 0 || expiry > midnight)
        return fail_broader(err, "GitLab", level > need->level ? "a higher role" : "a longer life",
                            "");
    return true;
}

static bool mint_token(struct mint *mint, struct err *err)
{
    AUTO(rest) rest = {mint, "GitLab", .creates = true};
    AUTO(gitlab_need) need = {0};
    AUTO(buf) url = {0};
    int64_t midnight = (MAX(mint->deadline, clock_wall()) / DAY_MS + 1) * DAY_MS;
    const char *token;

    if (!begin(&rest, &need, &url, err))
        return false;
    rest_set_json(&rest, json_pack("{s:s, s:O, s:i, s:s#}", "name", mint->name, "scopes",
                                   need.scopes, "access_level", need.level, "expires_at",
                                   time_format(midnight).text, (int)strlen("2030-01-01")));
    if (!rest_send(&rest, "POST", err, "%s", url.data) ||
        !rest_succeeded(&rest, "create a project access token", RIGHTS_HINT, err) ||
        !rest_token(&rest, "token", &token, err))
        return false;
    /* Whoever holds a token with `api` can rotate it into one that lives longer. */
    bool may_outlive = bound_is_direct(mint->bound) && json_has_string(need.scopes, "api");
    AUTO_FREE char *id = text_format("%lld", (long long)json_get_integer(rest.reply, "id"));
    const struct minted made = {
        .credential = {CREDENTIAL_TOKEN, token},
        .expires_at = may_outlive ? 0 : reply_expiry(rest.reply),
        .revocable = true,
        .upstream_id = id,
    };
    return rest_deliver(&rest, &made, is_narrow(rest.reply, &need, midnight, err), err);
}

/* The id of a live token of this name in a listing, or 0. */
static int64_t find_live(const json_t *tokens, const char *name)
{
    JSON_EACH (i, token, tokens)
        if (text_equal(json_get_string(token, "name"), name) && !json_get_bool(token, "revoked") &&
            !json_is_false(json_object_get(token, "active")))
            return json_get_integer(token, "id");
    return 0;
}

/* Only a listing without the name proves that the token is dead: a rotated token keeps the name but
 * not the id, and DELETE answers 404 also to a caller who has lost the project. */
static bool revoke_by_name(struct rest *rest, const char *url, struct err *err)
{
    int64_t deleted = 0;

    for (int page = 1, listings = 0; listings < GITLAB_LISTINGS_MAX; listings++) {
        /* Older versions ignore `search` and `state`. */
        if (!rest_send(rest, "GET", err, "%s?search=%s&state=active&per_page=%d&page=%d", url,
                       rest->mint->name, GITLAB_PAGE_SIZE, page) ||
            !rest_succeeded(rest, "list the project's tokens", RIGHTS_HINT, err))
            return false;
        if (!json_is_array(rest->reply))
            return rest_unreadable(rest, "list of tokens", err);
        int64_t id = find_live(rest->reply, rest->mint->name);
        if (id == 0 && json_array_size(rest->reply) < GITLAB_PAGE_SIZE)
            return true;
        if (id == 0) {
            page++;
            continue;
        }
        if (id == deleted)
            break;
        if (!rest_send(rest, "DELETE", err, "%s/%lld", url, (long long)id) ||
            (rest->response.status != 400 && rest->response.status != 404 &&
             !rest_succeeded(rest, "revoke the token", RIGHTS_HINT, err)))
            return false;
        deleted = id;
        page = 1;
    }
    return err_set(err, ERR_UPSTREAM, "revoke it in the project's settings",
                   "GitLab may still have a live token named %s", rest->mint->name);
}

static bool revoke_token(struct mint *mint, struct err *err)
{
    AUTO(rest) rest = {mint, "GitLab"};
    AUTO(gitlab_need) need = {0};
    AUTO(buf) url = {0};

    if (begin(&rest, &need, &url, err) && revoke_by_name(&rest, url.data, err))
        return true;
    mint->failure.retry = true; /* a refusal passes once an admin has rotated the secret */
    return false;
}

static bool test(struct mint *mint, struct buf *finding, struct err *err)
{
    AUTO(rest) rest = {mint, "GitLab"};

    rest_use_token(&rest, "PRIVATE-TOKEN:", secret_material(mint->secret, "token"));
    if (!rest_send(&rest, "GET", err, "/personal_access_tokens/self") ||
        !rest_succeeded(&rest, "accept the token", "check api_url; it ends in /api/v4", err))
        return false;
    const json_t *scopes = json_object_get(rest.reply, "scopes");
    const char *expiry = json_get_string(rest.reply, "expires_at");
    if (!json_is_array(scopes))
        return rest_unreadable(&rest, "scopes", err);
    if (!json_has_string(scopes, "api"))
        return err_set(err, ERR_UPSTREAM,
                       "make a personal token with the scope api, and rotate to it",
                       "the token lacks the scope api, so it cannot create project tokens");
    buf_printf(finding, "GitLab accepts the token; it has the scope api and expires: %s",
               expiry ?: "never");
    return true;
}

const struct provider provider_gitlab = {
    .powers = {.minted = true, .holds_repo = true, .ends = true},
    .settings = SETTING_NAMES("api_url"),
    .mint_lag = (int64_t)10 * SECOND_MS, /* a background job makes the token's user a member */
    .fixed_settings = SETTING_NAMES("api_url"),
    .parse = parse,
    .check = check,
    .mint = mint_token,
    .revoke = revoke_token,
    .test = test,
};
