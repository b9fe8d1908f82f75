#include "broker/sandbox/packages/scrub.h"

#include "base/text.h"

#include <fnmatch.h>
#include <regex.h>

#define VARIABLE_NAME "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* $NAME, ${NAME}, npm's ${NAME?}, ${NAME-fallback}, ${NAME:-fallback}, or Maven's ${env.NAME}. */
struct variable_use {
    struct reader name, fallback;
    bool has_fallback, replaces_empty;
};

static bool take_variable(struct reader *text, bool bare, struct variable_use *out)
{
    struct reader rest = *text, inside;

    *out = (struct variable_use){0};
    if (reader_skip(&rest, "${") && reader_until(&rest, "}", &inside)) {
        reader_skip(&inside, "env.");
        out->name = reader_span(&inside, VARIABLE_NAME);
        out->replaces_empty = reader_skip(&inside, ":-");
        out->has_fallback =
            out->replaces_empty || reader_skip(&inside, "-") || reader_skip(&inside, "?");
        out->fallback = inside;
        if (inside.left && !out->has_fallback)
            return false;
    } else if (bare && reader_skip(&rest, "$")) {
        out->name = reader_span(&rest, VARIABLE_NAME);
    }
    if (out->name.left)
        *text = rest;
    return out->name.left > 0;
}

/* What is not filled in stays a reference, so that the tool fails rather than use its default. */
static void expand(const struct scrubber *scrubber, const char *text, json_t *withheld,
                   struct buf *out)
{
    const char *secret = json_get_string(scrubber->knowledge, "secret_variables");
    struct variable_use use;

    for (struct reader rest = reader_of_text(text); rest.left;) {
        const uint8_t *start = rest.at;
        uint8_t c;

        if (!scrubber->expands ||
            !take_variable(&rest, text_equal(scrubber->expands, "$NAME"), &use)) {
            if (reader_byte(&rest, &c))
                buf_add_char(out, (char)c);
            continue;
        }
        AUTO_FREE char *name = xstrndup((const char *)use.name.at, use.name.left);
        const char *value = getenv(name);
        if (use.has_fallback && (!value || (!*value && use.replaces_empty))) {
            buf_add(out, use.fallback.at, use.fallback.left);
        } else if (!value) {
            buf_add(out, start, (size_t)(rest.at - start));
        } else if (scrubber->is_trusted && fnmatch(secret, name, FNM_EXTMATCH | FNM_CASEFOLD)) {
            buf_add_lossless(out, reader_of_text(value));
        } else {
            /* Without a fallback, whose "?" would be taken for the start of a query. */
            AUTO_FREE char *reference =
                use.has_fallback ? text_format("${%s}", name)
                                 : xstrndup((const char *)start, (size_t)(rest.at - start));
            buf_add_text(out, reference);
            json_object_set_new(withheld, reference, json_string(name));
        }
    }
}

/* Where the host starts, in what follows "://". */
static const char *skip_user(const char *at, const char *separators)
{
    AUTO_FREE char *ends = text_format("/%s", separators);
    size_t len = strcspn(at, ends);
    const char *colon = memchr(at, ':', len);

    /* What is no port is a password, which may have a slash or a space that should be escaped. */
    if (colon && !memchr(at, '@', len) && *at != '[' &&
        colon + 1 + strspn(colon + 1, "0123456789") != at + len)
        len = (size_t)((strstr(at, "://") ?: strchr(at, '\0')) - at);
    const char *mark = memrchr(at, '@', len);
    return mark ? mark + 1 : at;
}

static void add_without_token(const struct scrubber *scrubber, const char *url, struct buf *out)
{
    JSON_EACH (i, pattern, json_object_get(scrubber->knowledge, "tokens_in_paths")) {
        regmatch_t match[2];
        regex_t compiled;

        if (!strstr(url, json_get_string(pattern, "hint")))
            continue;
        if (regcomp(&compiled, json_get_string(pattern, "match"), REG_EXTENDED) != 0)
            abort();
        const bool found = regexec(&compiled, url, COUNT(match), match, 0) == 0;
        regfree(&compiled);
        if (found) {
            buf_printf(out, "%.*s%s", (int)match[1].rm_so, url, url + match[1].rm_eo);
            return;
        }
    }
    buf_add_text(out, url);
}

/* Appends the word that starts at `at`, and returns where it ends. */
static const char *add_word(const struct scrubber *scrubber, const char *at, const char *separators,
                            struct buf *out)
{
    const size_t len = strcspn(at, separators);
    const char *scheme_end = memmem(at, len, "://", 3);

    if (!scheme_end) {
        /* Go also takes USER:PASSWORD@HOST. */
        const char *mark = memrchr(at, '@', len), *colon = memchr(at, ':', len);
        const char *start = mark && colon && colon < mark && *at != '@' ? mark + 1 : at;
        buf_add(out, start, (size_t)(at + len - start));
        return at + len;
    }
    const char *user = scheme_end + 3, *host = skip_user(user, separators);
    /* This name is no secret, and the shim knows an SSH remote by it. */
    if (text_starts(user, "git@") && host == user + strlen("git@"))
        host = user;
    AUTO_FREE char *url = xstrndup(host, strcspn(host, separators));
    const char *end = host + strlen(url);
    url[strcspn(url, "?#")] = '\0';
    buf_add(out, at, (size_t)(user - at));
    /* A list with a separator that chit does not know must not let the later URLs through. */
    const char *next = strstr(url, "://");
    AUTO_FREE char *first = xstrndup(url, next ? (size_t)(next - url) : strlen(url));
    add_without_token(scrubber, first, out);
    return next ? host + (next - url) : end;
}

void scrub_text(struct scrubber *scrubber, const char *text, struct buf *out)
{
    AUTO_FREE char *separators =
        text_format(" \t\r\n%s", json_get_string(scrubber->tool, "separators") ?: "");
    json_auto_t *withheld = json_object();
    AUTO(buf) expanded = {0};

    expand(scrubber, text, withheld, &expanded);
    for (const char *at = buf_text(&expanded); *at;) {
        if (strchr(separators, *at))
            buf_add_char(out, *at++);
        else
            at = add_word(scrubber, at, separators, out);
    }
    JSON_EACH_MEMBER (reference, name, withheld) {
        if (!strstr(buf_text(out), reference))
            continue;
        buf_truncate(&scrubber->withheld, 0);
        buf_add_text(&scrubber->withheld, json_string_value(name));
    }
}
