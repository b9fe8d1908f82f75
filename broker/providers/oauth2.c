/* `oauth2`: the client credentials grant (RFC 6749), revoked by RFC 7009 where the server can. */
#include "broker/providers/input.h"
#include "broker/providers/jwt.h"
#include "broker/providers/narrowing.h"
#include "broker/providers/rest.h"

#include "base/clock.h"
#include "base/text.h"

#include <string.h>
#include <strings.h>

#define SERVICE "the authorization server"

static bool parse(struct reader input, const json_t *origins, json_t *settings, json_t **material,
                  struct err *err)
{
    static const char *const keys[] = {"client_id", "token_url",  "revoke_url",
                                       "auth",      "test_scope", NULL};
    const char *auth = json_get_string(settings, "auth");

    if (!settings_only(settings, keys, err) ||
        !settings_need(settings, "client_id", "the client's id", err) ||
        !settings_need(settings, "token_url", "the server's token endpoint", err) ||
        !settings_url(settings, "token_url", origins, err) ||
        !settings_url(settings, "revoke_url", origins, err))
        return false;
    if (auth && !text_equal(auth, "basic") && !text_equal(auth, "post"))
        return err_set(err, ERR_MALFORMED, "basic sends the secret in a header, post in the form",
                       "the setting auth must be basic or post");
    return input_password(input, material, err);
}

/* What to ask the server for. All of it is borrowed. */
struct oauth2_need {
    json_t *scopes;
    const char *audience, *resource;
};

static bool find_need(const json_t *bound, struct oauth2_need *need, struct err *err)
{
    static const char *const keys[] = {"scopes", "audience", "resource", NULL};

    if (!mint_only(bound, keys, err) || !mint_words(bound, "scopes", &need->scopes, err) ||
        !mint_word(bound, "audience", &need->audience, err) ||
        !mint_word(bound, "resource", &need->resource, err))
        return false;
    return need->scopes ||
           err_set(
               err, ERR_MALFORMED,
               "add \"mint\": {\"scopes\": [\"read\"]}; write [] if the server has no scopes",
               "mint.scopes is missing, and without it a token may get all the client's rights");
}

static bool check(const json_t *secret, const json_t *bound, struct err *err)
{
    struct oauth2_need need = {0};

    (void)secret;
    return find_need(bound, &need, err);
}

static void sign_in(struct rest *rest)
{
    const json_t *secret = rest->mint->secret;
    const char *id = secret_setting(secret, "client_id"),
               *password = secret_material(secret, "token");
    AUTO(buf) user = {0};
    AUTO(buf) encoded = {0};

    if (text_equal(secret_setting(secret, "auth"), "post")) {
        rest_add_field(rest, "client_id", id);
        rest_add_field(rest, "client_secret", password);
        return;
    }
    buf_add_percent(&user, reader_of_text(id), "");
    buf_add_percent(&encoded, reader_of_text(password), "");
    rest_use_basic(rest, buf_text(&user), buf_text(&encoded));
}

/* Entra's RESOURCE/.default stands for whatever the client may do there. */
static bool asks_for_default(const json_t *scopes)
{
    struct reader only = reader_of_text(json_string_value(json_array_get(scopes, 0)));

    return json_array_size(scopes) == 0 ||
           (json_array_size(scopes) == 1 && reader_chop(&only, "/.default"));
}

/* A reply without `scope` has what was asked for. A server may drop a misspelt scope in silence,
 * which would otherwise show only later, as a 403 that nobody can explain. */
static bool is_as_asked(const json_t *reply, const json_t *asked, struct err *err)
{
    const char *type = json_get_string(reply, "token_type");
    json_t *scope = json_object_get(reply, "scope");

    if (type && strcasecmp(type, "Bearer") != 0)
        return err_set(err, ERR_UPSTREAM, "set the client up for bearer tokens",
                       SERVICE " gave a token of type %s", type);
    if (!scope || json_is_null(scope) || asks_for_default(asked))
        return true;
    json_auto_t *granted =
        json_is_array(scope) ? json_incref(scope) : words_split(json_string_value(scope));
    const char *extra = first_extra(granted, asked), *missing = first_extra(asked, granted);
    if (extra)
        return err_set(err, ERR_UPSTREAM, "list it in mint.scopes, or take it from the client",
                       SERVICE " granted more than was asked for: the scope %s", extra);
    return !missing || err_set(err, ERR_UPSTREAM, "check its spelling, and that the client has it",
                               SERVICE " did not grant the scope %s", missing);
}

/* An API can check a JWT by itself, and then never hears of its revocation. */
static bool deliver(struct rest *rest, const char *token, const json_t *scopes, json_t **minted,
                    struct err *err)
{
    json_auto_t *claims = jwt_claims(token);
    int64_t expiry = rest_expiry(rest), claimed = json_get_integer(claims, "exp");
    bool acceptable = is_as_asked(rest->reply, scopes, err);

    if (!expiry && claimed > 0 && claimed <= UINT32_MAX)
        expiry = claimed * SECOND_MS;
    json_t *made =
        minted_token(token, expiry, secret_setting(rest->mint->secret, "revoke_url") != NULL, NULL);
    if (claims)
        (void)json_object_set_new(made, "outlives_revoke", json_true());
    if (acceptable && claims && bound_must_enforce(rest->mint->bound, "ttl"))
        acceptable = err_set(err, ERR_UPSTREAM,
                             "use proxy delivery or opaque tokens, or accept it by listing "
                             "\"ttl\" under \"unenforced\"",
                             SERVICE " gave a JWT, which an API may accept after its lease");
    return rest_deliver(rest, &provider_oauth2, made, acceptable, minted, err);
}

static bool create(const struct mint *mint, const struct oauth2_need *need, json_t **minted,
                   struct setback *setback, struct err *err)
{
    AUTO(rest) rest = {mint, setback, SERVICE, .creates = true};
    AUTO(buf) scope = {0};
    const char *token;

    words_join(&scope, need->scopes);
    rest_add_field(&rest, "grant_type", "client_credentials");
    rest_add_field(&rest, "scope", scope.data);
    rest_add_field(&rest, "audience", need->audience);
    rest_add_field(&rest, "resource", need->resource);
    sign_in(&rest);
    if (!rest_send(&rest, "POST", err, "%s", secret_setting(mint->secret, "token_url")) ||
        !rest_succeeded(&rest, "issue a token",
                        "check the scopes (mint.scopes, or the setting test_scope for a test), "
                        "client_id and token_url",
                        err))
        return false;
    return rest_token(&rest, "access_token", &token, err) &&
           deliver(&rest, token, need->scopes, minted, err);
}

static bool mint_token(const struct mint *mint, json_t **minted, struct setback *setback,
                       struct err *err)
{
    struct oauth2_need need = {0};

    return find_need(mint->bound, &need, err) && create(mint, &need, minted, setback, err);
}

static bool revoke_token(const struct mint *mint, const json_t *minted, struct setback *setback,
                         struct err *err)
{
    const char *url = secret_setting(mint->secret, "revoke_url");
    AUTO(rest) rest = {mint, setback, SERVICE, .also_secret = minted_token_text(minted)};

    if (!minted)
        return err_set(err, ERR_UPSTREAM, "nobody received it, and it expires by itself",
                       "a token is revoked only by its value, which was lost with the reply");
    if (!url)
        return err_set(err, ERR_UPSTREAM, "it expires by itself", "the secret has no revoke_url");
    rest_add_field(&rest, "token", minted_token_text(minted));
    rest_add_field(&rest, "token_type_hint", "access_token");
    sign_in(&rest);
    if (rest_send(&rest, "POST", err, "%s", url) &&
        rest_succeeded(&rest, "revoke the token", "check revoke_url", err))
        return true;
    setback->retry = !text_equal(json_get_string(rest.reply, "error"), "unsupported_token_type");
    return false;
}

static bool test(const struct mint *mint, struct buf *finding, struct err *err)
{
    json_auto_t *scopes = words_split(secret_setting(mint->secret, "test_scope"));
    json_auto_t *minted = NULL;
    struct setback setback = {0};

    bool made = create(mint, &(struct oauth2_need){.scopes = scopes}, &minted, &setback, err);
    json_decref(MOVE(setback.minted));
    bool revocable = json_get_bool(minted, "revocable");
    if (!made || (revocable && !revoke_token(mint, minted, &setback, err)))
        return false;
    buf_printf(finding, SERVICE " issued a token for %s%s",
               secret_setting(mint->secret, "client_id"),
               revocable ? " and revoked it" : "; without revoke_url, tokens cannot be revoked");
    return true;
}

const struct provider provider_oauth2 = {
    .kind = "oauth2",
    .fixed_settings = (const char *const[]){"client_id", "token_url", NULL},
    .parse = parse,
    .check = check,
    .mint = mint_token,
    .revoke = revoke_token,
    .test = test,
};
