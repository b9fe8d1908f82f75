#include "broker/policy/core/typed_value.h"

#include "base/url.h"

static const char *const REF_PREFIXES[] = {"refs/heads/", "refs/tags/"};

/* The first allow rule whose `key` is, or lists, the parameter after `prefix`; or NULL. */
static const json_t *rule_with(const json_t *template, const char *key, const char *prefix,
                               const char *name)
{
    AUTO_FREE char *wanted = text_format("%s${%s}", prefix, name);

    JSON_EACH (i, rule, json_object_get(template, "allow"))
        if (text_equal(json_get_string(rule, key), wanted) ||
            json_has_string(json_object_get(rule, key), wanted))
            return rule;
    return NULL;
}

bool typed_is_repository(const json_t *template, const char *name)
{
    return rule_with(template, "repo", "", name) != NULL;
}

static struct reader after_last(struct reader text, const char *delimiter)
{
    for (struct reader skipped; reader_until(&text, delimiter, &skipped);)
        continue;
    return text;
}

/* Takes the host from SCHEME://USER@HOST:PORT/PATH or USER@HOST:PATH. False for any other text. */
static bool take_host(struct reader *in, struct reader *host)
{
    struct reader scheme, authority, rest = *in;
    const bool is_url = reader_until(&rest, "://", &scheme);

    if (!reader_until(&rest, is_url ? "/" : ":", &authority) ||
        memchr(authority.at, '/', authority.left))
        return false;
    authority = after_last(authority, "@");
    *host = authority;
    (void)!reader_until(&authority, ":", host);
    reader_skip(&rest, "/");
    *in = rest;
    return true;
}

static bool read_repository(const struct binding *top, const char *name, const json_t *rule,
                            struct reader typed, struct buf *out)
{
    const char *origin = json_get_string(rule, "origin") ?: json_get_string(top->object, "origin");
    const struct reader own = origin_host(origin ?: "");
    AUTO_FREE char *own_host = xstrndup((const char *)own.at, own.left);
    struct reader host, rest = typed;

    if (take_host(&typed, &host)) {
        /* Only the host is quoted, since the rest may hold a token. */
        if (!reader_is_nocase(host, own_host))
            return err_set(top->err, ERR_MALFORMED,
                           "use a template for that host, or give only the repository's path",
                           "%s is a repository on %.*s, but the template is for %s", name,
                           (int)(host.left < 100 ? host.left : 100), (const char *)host.at,
                           *own_host ? own_host : origin);
        /* GitLab's pages of a project are below "/-/". */
        rest = typed;
        (void)!reader_until(&rest, "/-/", &typed);
    } else if (reader_until(&rest, "/", &host) && reader_is_nocase(host, own_host) &&
               strchr(own_host, '.')) {
        typed = rest;
    }
    while (reader_chop(&typed, "/") || reader_chop(&typed, ".git"))
        continue;
    buf_add(out, typed.at, typed.left);
    return true;
}

bool typed_value_read(const struct binding *top, const char *name, const char *typed,
                      struct buf *out)
{
    const json_t *rule = rule_with(top->object, "repo", "", name);
    struct reader value = reader_of_text(typed);

    if (rule)
        return read_repository(top, name, rule, value, out);
    for (size_t i = 0; i < COUNT(REF_PREFIXES); i++)
        while (rule_with(top->object, "refs", REF_PREFIXES[i], name) &&
               reader_skip(&value, REF_PREFIXES[i]))
            continue;
    buf_add(out, value.at, value.left);
    return true;
}

/* Only after plain text, where the part's place in a request is known. */
struct caseless_span caseless_find(const struct binding *rule, const char *pattern)
{
    struct reader rest = reader_of_text(json_get_string(rule->object, "path")), before, name;

    if (!reader_until(&rest, "${", &before) || !reader_until(&rest, "}", &name) ||
        memchr(before.at, '*', before.left) ||
        strncmp(pattern, (const char *)before.at, before.left) != 0)
        return (struct caseless_span){0};
    reader_chop(&name, ":%2F");
    AUTO_FREE char *key = xstrndup((const char *)name.at, name.left);
    const char *value = json_get_string(rule->values, key);
    if (!value || !typed_is_repository(rule->template, key))
        return (struct caseless_span){0};
    /* As one segment, it has each slash as %2F. */
    const size_t len = strlen(value) +
                       (text_starts(pattern + before.left, value) ? 0 : 2 * text_count(value, '/'));
    return (struct caseless_span){before.left,
                                  text_only(value, LOWER UPPER DIGITS "-._/") ? len : 0};
}

char *caseless_respell(struct caseless_span span, const char *pattern, const char *path)
{
    char *copy = xstrdup(path);

    if (strlen(path) >= span.start + span.len && strlen(pattern) >= span.start + span.len &&
        strncasecmp(path + span.start, pattern + span.start, span.len) == 0)
        memcpy(copy + span.start, pattern + span.start, span.len);
    return copy;
}
