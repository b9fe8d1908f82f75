#include "broker/policy/core/override.h"

#include "base/text.h"
#include "broker/policy/core/letters.h"
#include "broker/policy/core/url_path.h"

enum { COMPARED_MAX = 128 }; /* bytes at the start of a name */

/* PHP writes each of these as an underscore. */
static bool same_mark(char a, char b)
{
    return a == b || (a && b && strchr("_ .[", a) && strchr("_ .[", b));
}

/* In `name[]` and `name[key]` the brackets only give the value a shape. */
static bool starts_with_name(const char *key, const char *name)
{
    for (; *name; key++, name++)
        if (!same_mark(*key, *name))
            return false;
    return !*key || *key == '[' || *key == ']';
}

bool query_key_reads_as(const char *key, const char *name)
{
    char folded_key[COMPARED_MAX], folded_name[COMPARED_MAX];
    struct reader in = reader_of_text(key);

    /* PHP drops the spaces before a name, and Rack the brackets. */
    reader_span(&in, " ");
    letters_fold(reader_of_text(name), folded_name, sizeof folded_name);
    letters_fold(in, folded_key, sizeof folded_key);
    if (starts_with_name(folded_key, folded_name))
        return true;
    if (reader_span(&in, "[]").left == 0)
        return text_equal(key, name);
    letters_fold(in, folded_key, sizeof folded_key);
    return starts_with_name(folded_key, folded_name);
}

bool query_add_decoded(struct buf *out, struct reader in)
{
    size_t start = out->len;
    bool clear = true, escaped;
    uint8_t byte = 0;

    while (in.left) {
        clear &= path_take_decoded(&in, &byte, &escaped);
        buf_add_char(out, (char)(byte == '+' && !escaped ? ' ' : byte));
    }
    size_t end = start + strlen(buf_text(out) + start);
    clear &= end == out->len;
    buf_truncate(out, end);
    return clear;
}

static const char *override_named(const char *key)
{
    static const char *const names[] = {
        "_method",      "x-http-method-override", "_HttpMethod", /* Salesforce */
        "$httpMethod",                                           /* Google */
        "$httpHeaders",                                          /* Google */
        "sudo",                                                  /* GitLab, Gitea */
        "doAs",                                                  /* Hadoop */
        "_switch_user",                                          /* Symfony */
    };

    for (size_t i = 0; i < COUNT(names); i++)
        if (query_key_reads_as(key, names[i]))
            return names[i];
    return NULL;
}

const char *query_override(struct reader query)
{
    struct reader pair, part, name;
    const char *found = NULL;
    AUTO(buf) key = {0};

    while (!found && reader_field(&query, '&', &pair)) {
        /* Some servers also part the pairs at a semicolon. */
        while (!found && reader_field(&pair, ';', &part)) {
            if (!reader_field(&part, '=', &name))
                continue;
            buf_truncate(&key, 0);
            (void)query_add_decoded(&key, name);
            found = override_named(buf_text(&key));
        }
    }
    return found;
}
