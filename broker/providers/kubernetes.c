/* `kubernetes`: a service account's token, bound to an empty Secret. Deleting that revokes it. */
#include "base/clock.h"
#include "base/document.h"
#include "broker/providers/input.h"
#include "broker/providers/jwt.h"
#include "broker/providers/narrowing.h"
#include "broker/providers/rest.h"

#include <sys/param.h>

enum {
    KUBE_SHORTEST_LIFE_S = 600,
    KUBE_OBJECT_NAME_MAX = 253,
    EXPIRY_LEEWAY_MS = MINUTE_MS,   /* the server accepts a token this long after its expiry */
    AUTH_CACHE_MS = 10 * SECOND_MS, /* and remembers a good one for this long */
};

#define NAMESPACE "/api/v1/namespaces/%s"
#define RIGHTS_HINT                                                                                \
    "check that the namespace and the service account exist, and that the secret may create and "  \
    "delete Secrets and create serviceaccounts/token there"

static bool parse(struct secret *secret, struct reader input, struct err *err)
{
    AUTO(buf) text = {0};

    if (document_decode(input, &text, err) && strstr(buf_text(&text), "apiVersion"))
        return err_set(err, ERR_MALFORMED,
                       "give the token alone, as `kubectl create token` prints it",
                       "this is a kubeconfig or a manifest, not a token");
    return settings_api_url(secret, "", err) && input_token(input, &secret->material, err);
}

/* The names go into URLs that the master secret is sent to. */
static bool check_name(const json_t *bound, const char *key, struct err *err)
{
    const char *name = mint_text(bound, key);

    if (!mint_word(bound, key, err))
        return false;
    if (!text_only(name, LOWER DIGITS "-.") || *name == '.' || strlen(name) > KUBE_OBJECT_NAME_MAX)
        return err_set(err, ERR_MALFORMED,
                       "write \"mint\": {\"namespace\": \"dev\", \"service_account\": \"agent\"}",
                       "mint.%s must be a Kubernetes name", key);
    return true;
}

static bool check(UNUSED const struct secret *secret, const json_t *bound, struct err *err)
{
    static const char *const keys[] = {"namespace", "service_account", "audiences", NULL};

    return mint_only(bound, keys, err) && check_name(bound, "namespace", err) &&
           check_name(bound, "service_account", err) && mint_words(bound, "audiences", err);
}

static bool revoke_token(struct mint *mint, struct err *err)
{
    const char *namespace = mint_text(mint->bound, "namespace");
    AUTO(rest) rest = {mint, "Kubernetes"};

    rest_use_token(&rest, "Authorization: Bearer", secret_material(mint->secret, "token"));
    /* A load balancer's 404 has no reason. */
    if (check(mint->secret, mint->bound, err) &&
        rest_send(&rest, "DELETE", err, NAMESPACE "/secrets/%s", namespace, mint->name) &&
        (text_equal(json_get_string(rest.reply, "reason"), "NotFound") ||
         rest_succeeded(&rest, "delete the token's Secret", RIGHTS_HINT, err)))
        return true;
    mint->failure.retry = true; /* a refusal passes once an admin has rotated the secret */
    return false;
}

static bool create_anchor(struct rest *rest, json_t **uid, struct err *err)
{
    struct mint *mint = rest->mint;

    rest_set_json(rest,
                  json_pack("{s:s, s:s, s:b, s:{s:s, s:{s:s, s:s}}}", "apiVersion", "v1", "kind",
                            "Secret", "immutable", true, "metadata", "name", mint->name, "labels",
                            "app.kubernetes.io/managed-by", "chit", "chit-task", mint->task));
    if (!rest_send(rest, "POST", err, NAMESPACE "/secrets", mint_text(mint->bound, "namespace")) ||
        !rest_succeeded(rest, "create a Secret to bind the token to", RIGHTS_HINT, err))
        return false;
    *uid = json_incref(json_object_get(json_object_get(rest->reply, "metadata"), "uid"));
    return json_is_string(*uid) || rest_unreadable(rest, "uid", err);
}

static bool request_token(struct rest *rest, json_t *uid, json_int_t seconds, struct err *err)
{
    const json_t *bound = rest->mint->bound;

    rest_set_json(rest, json_pack("{s:s, s:s, s:{s:O*, s:I, s:{s:s, s:s, s:s, s:O}}}", "apiVersion",
                                  "authentication.k8s.io/v1", "kind", "TokenRequest", "spec",
                                  "audiences", mint_value(bound, "audiences"), "expirationSeconds",
                                  seconds, "boundObjectRef", "apiVersion", "v1", "kind", "Secret",
                                  "name", rest->mint->name, "uid", uid));
    return rest_send(rest, "POST", err, NAMESPACE "/serviceaccounts/%s/token",
                     mint_text(bound, "namespace"), mint_text(bound, "service_account")) &&
           rest_succeeded(rest, "issue a token", RIGHTS_HINT, err) &&
           (is_visible_ascii(json_get_string(json_object_get(rest->reply, "status"), "token")) ||
            rest_unreadable(rest, "token", err));
}

/* It is the claims that the server will act on. */
static bool is_narrow(const json_t *claims, const json_t *audiences, const json_t *uid,
                      json_int_t seconds, struct err *err)
{
    const json_t *anchor = json_object_get(json_object_get(claims, "kubernetes.io"), "secret");
    int64_t expiry = json_get_integer(claims, "exp"), issued = json_get_integer(claims, "iat");

    if (!json_equal(json_object_get(anchor, "uid"), uid))
        return err_set(err, ERR_UPSTREAM, BROADER_HINT,
                       "Kubernetes did not bind the token to its Secret");
    if (json_array_size(audiences) && first_extra(json_object_get(claims, "aud"), audiences))
        return fail_broader(err, "Kubernetes", "another audience", "");
    return (issued > 0 && expiry > 0 && expiry - issued <= seconds) ||
           fail_broader(err, "Kubernetes", "a longer life", "");
}

static bool mint_token(struct mint *mint, struct err *err)
{
    AUTO(rest) rest = {mint, "Kubernetes", .creates = true};
    json_auto_t *uid = NULL;
    json_int_t seconds = MAX(KUBE_SHORTEST_LIFE_S, (mint->deadline - clock_wall()) / SECOND_MS + 1);

    rest_use_token(&rest, "Authorization: Bearer", secret_material(mint->secret, "token"));
    if (!check(mint->secret, mint->bound, err) || !create_anchor(&rest, &uid, err))
        return false;
    if (!request_token(&rest, uid, seconds, err)) {
        struct mint undo = *mint; /* which keeps this failure apart from that of the request */

        mint->failure.uncertain = !revoke_token(&undo, &(struct err){0});
        return false;
    }
    const json_t *status = json_object_get(rest.reply, "status");
    const char *token = json_get_string(status, "token");
    int64_t expiry = rest_local_time(&rest, json_get_string(status, "expirationTimestamp"));
    json_auto_t *claims = jwt_claims(token);
    /* Deleting the Secret does nothing to a token that is not bound to it. */
    bool bound = json_object_get(json_object_get(claims, "kubernetes.io"), "secret") != NULL;
    const struct minted made = {
        .credential = {CREDENTIAL_TOKEN, token},
        .expires_at = expiry ? expiry + EXPIRY_LEEWAY_MS : 0,
        .revocable = bound,
        .upstream_id = json_get_string(claims, "jti"),
    };

    if (!bound)
        (void)revoke_token(mint, &(struct err){0});
    bool narrow = is_narrow(claims, mint_value(mint->bound, "audiences"), uid, seconds, err);
    return rest_deliver(&rest, &made, narrow, err);
}

static bool test(struct mint *mint, struct buf *finding, struct err *err)
{
    AUTO(rest) rest = {mint, "Kubernetes"};

    rest_use_token(&rest, "Authorization: Bearer", secret_material(mint->secret, "token"));
    rest_set_json(&rest, json_pack("{s:s, s:s}", "apiVersion", "authentication.k8s.io/v1", "kind",
                                   "SelfSubjectReview"));
    if (!rest_send(&rest, "POST", err, "/apis/authentication.k8s.io/v1/selfsubjectreviews") ||
        !rest_succeeded(&rest, "say whose token this is",
                        "check api_url; this test needs Kubernetes 1.28 or later", err))
        return false;
    const char *user = json_get_string(
        json_object_get(json_object_get(rest.reply, "status"), "userInfo"), "username");
    if (!user)
        return rest_unreadable(&rest, "user name", err);
    buf_printf(finding, "Kubernetes accepts the token as %s", user);
    return true;
}

const struct provider provider_kubernetes = {
    .powers = {.minted = true, .ends = true},
    .settings = SETTING_NAMES("api_url"),
    .revoke_lag = AUTH_CACHE_MS,
    .fixed_settings = SETTING_NAMES("api_url"),
    .parse = parse,
    .check = check,
    .mint = mint_token,
    .revoke = revoke_token,
    .test = test,
};
