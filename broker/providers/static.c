/* `static`: a token that the gateway attaches as it is. */
#include "broker/providers/input.h"
#include "broker/providers/rest.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

#define HTTP_TOKEN_BYTES                                                                           \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

static bool check_word(const json_t *settings, const char *key, const char *hint, struct err *err)
{
    const char *word = json_get_string(settings, key);

    if (word && word[strspn(word, HTTP_TOKEN_BYTES)])
        return err_set(err, ERR_MALFORMED, hint, "the setting %s must be one word", key);
    return true;
}

static bool check_header(const json_t *settings, struct err *err)
{
    static const char *const reserved[] = {
        "Host",    "Connection", "Content-Length",   "Transfer-Encoding",   "Content-Encoding",
        "Upgrade", "Expect",     "Accept-Encoding",  "Proxy-Authorization", "Keep-Alive",
        "TE",      "Trailer",    "Proxy-Connection", "Content-Type",        "Range",
    };
    const char *hint = "name the header that the API reads, such as header=x-api-key";
    const char *header = json_get_string(settings, "header");

    for (size_t i = 0; header && i < COUNT(reserved); i++)
        if (strcasecmp(header, reserved[i]) == 0)
            return err_set(err, ERR_MALFORMED, hint, "the header %s cannot carry a secret",
                           reserved[i]);
    return check_word(settings, "header", hint, err);
}

static bool parse(struct reader input, const json_t *origins, json_t *settings, json_t **material,
                  struct err *err)
{
    static const char *const keys[] = {"header", "scheme", "username", "test_path", NULL};
    const char *username = json_get_string(settings, "username");
    const char *path = json_get_string(settings, "test_path");

    (void)origins;
    if (!settings_only(settings, keys, err) || !check_header(settings, err) ||
        !check_word(settings, "scheme", "give a scheme such as Bearer, Basic or token", err))
        return false;
    if (username && strchr(username, ':'))
        return err_set(err, ERR_MALFORMED, "give the name alone; the password is the secret",
                       "the setting username has a colon");
    if (path && (path[0] != '/' || !is_visible_ascii(path)))
        return err_set(err, ERR_MALFORMED, "give a path that needs the token, such as /user",
                       "the setting test_path must start with / and have no spaces");
    return input_token(input, material, err);
}

static json_t *credential(const json_t *secret)
{
    return json_pack("{s:s, s:s, s:s*, s:s*, s:s*}", "type", "token", "token",
                     secret_material(secret, "token"), "header", secret_setting(secret, "header"),
                     "scheme", secret_setting(secret, "scheme"), "username",
                     secret_setting(secret, "username"));
}

/* As the gateway does for a request that is not git's. */
static void attach(struct rest *rest, const json_t *secret)
{
    const char *header = secret_setting(secret, "header"),
               *token = secret_material(secret, "token");
    const char *scheme = secret_setting(secret, "scheme"),
               *user = secret_setting(secret, "username");
    AUTO(buf) pair = {0};

    if (!scheme && (!header || strcasecmp(header, "Authorization") == 0))
        scheme = "Bearer";
    buf_printf(&rest->authorization, "%s: %s%s", header ? header : "Authorization",
               scheme ? scheme : "", scheme ? " " : "");
    if (!scheme || strcasecmp(scheme, "Basic") != 0) {
        buf_add_text(&rest->authorization, token);
        return;
    }
    buf_printf(&pair, "%s:%s", user ? user : "x-access-token", token);
    buf_add_base64(&rest->authorization, buf_text(&pair), pair.len, BASE64_PADDED);
}

/* Many pages answer the same to anyone, so only a difference shows that the token counts. */
static bool test_origin(const struct mint *mint, const char *origin, struct buf *finding,
                        struct err *err)
{
    const char *path = secret_setting(mint->secret, "test_path");
    struct setback setback = {0};
    AUTO(rest) rest = {mint, &setback, origin};

    if (!rest_send(&rest, "GET", err, "%s%s", origin, path ? path : "/"))
        return false;
    unsigned without = rest.response.status;
    attach(&rest, mint->secret);
    if (!rest_send(&rest, "GET", err, "%s%s", origin, path ? path : "/"))
        return false;
    unsigned with = rest.response.status;
    if (with == 401 || with >= 500 || (with == 403 && (path || without != with)))
        return rest_succeeded(&rest, "accept the token", "check the token's rights", err) ||
               err_hint(err, "check the token and the settings header and scheme; replace them "
                             "with `chit secret rotate`");
    if (with == without)
        buf_printf(finding,
                   "%s answers %u with and without the token, which proves nothing (set test_path)",
                   origin, with);
    else
        buf_printf(finding, "%s answers %u with the token and %u without", origin, with, without);
    return true;
}

static bool test(const struct mint *mint, struct buf *finding, struct err *err)
{
    const json_t *origins = json_object_get(mint->secret, "origins");
    size_t tried = 0;

    for (size_t i = 0; i < json_array_size(origins); i++) {
        const char *origin = json_string_value(json_array_get(origins, i));

        if (strchr(origin, '*'))
            continue;
        if (tried++)
            buf_add_text(finding, "; ");
        if (!test_origin(mint, origin, finding, err))
            return false;
    }
    return tried || err_set(err, ERR_UNSUPPORTED, "try it in a task instead",
                            "the secret has only wildcard origins, so there is no host to ask");
}

const struct provider provider_static = {
    .kind = "static",
    .parse = parse,
    .credential = credential,
    .test = test,
};
