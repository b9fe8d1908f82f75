/* `kubernetes`: a service account's token, bound to an empty Secret. Deleting that revokes it. */
#include "broker/providers/input.h"
#include "broker/providers/jwt.h"
#include "broker/providers/narrowing.h"
#include "broker/providers/rest.h"

#include "base/clock.h"
#include "base/document.h"
#include "base/text.h"

#include <string.h>
#include <sys/param.h>

enum {
    KUBE_SHORTEST_LIFE_S = 600,
    KUBE_OBJECT_NAME_MAX = 253,
    EXPIRY_LEEWAY_MS = MINUTE_MS,   /* the server accepts a token this long after its expiry */
    AUTH_CACHE_MS = 10 * SECOND_MS, /* and remembers a good one for this long */
};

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

struct kubernetes_need {
    const char *namespace, *account; /* borrowed */
    json_t *audiences;
};

/* The names go into URLs that the master secret is sent to. */
static bool need_name(const json_t *bound, const char *key, const char **out, struct err *err)
{
    if (!mint_word(bound, key, out, err))
        return false;
    size_t len = *out ? strlen(*out) : 0;
    if (len == 0 || len > KUBE_OBJECT_NAME_MAX || (*out)[0] == '.' ||
        strspn(*out, "abcdefghijklmnopqrstuvwxyz0123456789-.") != len)
        return err_set(err, ERR_MALFORMED,
                       "write \"mint\": {\"namespace\": \"dev\", \"service_account\": \"agent\"}",
                       "mint.%s must be a Kubernetes name", key);
    return true;
}

static bool find_need(const json_t *bound, struct kubernetes_need *need, struct err *err)
{
    static const char *const keys[] = {"namespace", "service_account", "audiences", NULL};

    return mint_only(bound, keys, err) && need_name(bound, "namespace", &need->namespace, err) &&
           need_name(bound, "service_account", &need->account, err) &&
           mint_words(bound, "audiences", &need->audiences, err);
}

static bool check(const struct secret *secret, const json_t *bound, struct err *err)
{
    struct kubernetes_need need = {0};

    (void)secret;
    return find_need(bound, &need, err);
}

/* Signs in, and gives the URL of the namespace. */
static bool begin(struct rest *rest, struct kubernetes_need *need, struct buf *url, struct err *err)
{
    const struct secret *secret = rest->mint->secret;

    if (!find_need(rest->mint->bound, need, err))
        return false;
    rest_use_token(rest, "Authorization: Bearer", secret_material(secret, "token"));
    buf_printf(url, "%s/api/v1/namespaces/%s", secret_setting(secret, "api_url"), need->namespace);
    return true;
}

static bool revoke_token(struct mint *mint, struct err *err)
{
    AUTO(rest) rest = {mint, "Kubernetes"};
    AUTO(buf) url = {0};
    struct kubernetes_need need = {0};

    /* A load balancer's 404 has no reason. */
    if (begin(&rest, &need, &url, err) &&
        rest_send(&rest, "DELETE", err, "%s/secrets/%s", url.data, mint->name) &&
        (text_equal(json_get_string(rest.reply, "reason"), "NotFound") ||
         rest_succeeded(&rest, "delete the token's Secret", RIGHTS_HINT, err)))
        return true;
    mint->failure.retry = true; /* a refusal passes once an admin has rotated the secret */
    return false;
}

static bool create_anchor(struct rest *rest, const char *url, json_t **uid, struct err *err)
{
    struct mint *mint = rest->mint;

    rest_set_json(rest,
                  json_pack("{s:s, s:s, s:b, s:{s:s, s:{s:s, s:s}}}", "apiVersion", "v1", "kind",
                            "Secret", "immutable", true, "metadata", "name", mint->name, "labels",
                            "app.kubernetes.io/managed-by", "chit", "chit-task", mint->task));
    if (!rest_send(rest, "POST", err, "%s/secrets", url) ||
        !rest_succeeded(rest, "create a Secret to bind the token to", RIGHTS_HINT, err))
        return false;
    *uid = json_incref(json_object_get(json_object_get(rest->reply, "metadata"), "uid"));
    return json_is_string(*uid) || rest_unreadable(rest, "uid", err);
}

static bool request_token(struct rest *rest, const char *url, const struct kubernetes_need *need,
                          json_t *uid, json_int_t seconds, struct err *err)
{
    rest_set_json(rest, json_pack("{s:s, s:s, s:{s:O*, s:I, s:{s:s, s:s, s:s, s:O}}}", "apiVersion",
                                  "authentication.k8s.io/v1", "kind", "TokenRequest", "spec",
                                  "audiences", need->audiences, "expirationSeconds", seconds,
                                  "boundObjectRef", "apiVersion", "v1", "kind", "Secret", "name",
                                  rest->mint->name, "uid", uid));
    return rest_send(rest, "POST", err, "%s/serviceaccounts/%s/token", url, need->account) &&
           rest_succeeded(rest, "issue a token", RIGHTS_HINT, err) &&
           (is_visible_ascii(json_get_string(json_object_get(rest->reply, "status"), "token")) ||
            rest_unreadable(rest, "token", err));
}

/* It is the claims that the server will act on. */
static bool is_narrow(const json_t *claims, const struct kubernetes_need *need, const json_t *uid,
                      json_int_t seconds, struct err *err)
{
    const json_t *anchor = json_object_get(json_object_get(claims, "kubernetes.io"), "secret");
    int64_t expiry = json_get_integer(claims, "exp"), issued = json_get_integer(claims, "iat");
    const char *more = NULL;

    if (!json_equal(json_object_get(anchor, "uid"), uid))
        return err_set(err, ERR_UPSTREAM, BROADER_HINT,
                       "Kubernetes did not bind the token to its Secret");
    if (issued <= 0 || expiry <= 0 || expiry - issued > seconds)
        more = "a longer life";
    if (json_array_size(need->audiences) &&
        first_extra(json_object_get(claims, "aud"), need->audiences))
        more = "another audience";
    return !more || err_set(err, ERR_UPSTREAM, BROADER_HINT,
                            "Kubernetes granted more than was asked for: %s", more);
}

static bool mint_token(struct mint *mint, struct err *err)
{
    AUTO(rest) rest = {mint, "Kubernetes", .creates = true};
    AUTO(buf) url = {0};
    json_auto_t *uid = NULL;
    struct kubernetes_need need = {0};
    json_int_t seconds = MAX(KUBE_SHORTEST_LIFE_S, (mint->deadline - clock_wall()) / SECOND_MS + 1);

    if (!begin(&rest, &need, &url, err) || !create_anchor(&rest, url.data, &uid, err))
        return false;
    if (!request_token(&rest, url.data, &need, uid, seconds, err)) {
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
    return rest_deliver(&rest, &made, is_narrow(claims, &need, uid, seconds, err), err);
}

static bool test(struct mint *mint, struct buf *finding, struct err *err)
{
    AUTO(rest) rest = {mint, "Kubernetes"};

    rest_use_token(&rest, "Authorization: Bearer", secret_material(mint->secret, "token"));
    rest_set_json(&rest, json_pack("{s:s, s:s}", "apiVersion", "authentication.k8s.io/v1", "kind",
                                   "SelfSubjectReview"));
    if (!rest_send(&rest, "POST", err, "%s/apis/authentication.k8s.io/v1/selfsubjectreviews",
                   secret_setting(mint->secret, "api_url")) ||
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
