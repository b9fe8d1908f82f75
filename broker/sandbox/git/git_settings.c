#include "broker/sandbox/git/git_settings.h"

#include "base/text.h"

#include <fnmatch.h>

void git_settings_drop(struct git_settings *settings)
{
    free(settings->list.at);
    buf_drop(&settings->text);
    *settings = (struct git_settings){0};
}

static void split(struct git_settings *settings)
{
    struct reader rest = buf_reader(&settings->text);

    for (const char *scope, *origin, *key;
         (scope = git_next(&rest)) && (origin = git_next(&rest)) && (key = git_next(&rest));) {
        char *value = strchr(key, '\n');

        if (value)
            *value++ = '\0';
        ARRAY_ADD(&settings->list,
                  (struct git_setting){scope, text_starts(origin, "file:") ? origin + 5 : NULL, key,
                                       value});
    }
}

bool git_settings_read(const struct git *git, struct git_settings *out, struct err *err)
{
    if (!git_run(git, (struct git_io){.output = &out->text}, err, "config", "--list", "-z",
                 "--show-scope", "--show-origin", NULL))
        return false;
    split(out);
    /* The options that chit gave it come last. */
    while (out->list.count && text_equal(out->list.at[out->list.count - 1].scope, "command"))
        out->list.count--;
    return true;
}

bool git_settings_parse(const struct git_tools *tools, struct reader file, struct git_settings *out,
                        struct err *err)
{
    if (!git_run(&(struct git){tools, .plain = true},
                 (struct git_io){.input = file, .output = &out->text}, err, "config", "--file", "-",
                 "--no-includes", "--list", "-z", "--show-scope", "--show-origin", NULL))
        return false;
    split(out);
    return true;
}

bool git_key_is(const char *key, const char *pattern)
{
    return fnmatch(pattern, key, FNM_EXTMATCH) == 0;
}

const char *git_settings_get(const struct git_settings *settings, const char *pattern)
{
    for (size_t i = settings->list.count; i-- > 0;)
        if (git_key_is(settings->list.at[i].key, pattern))
            return settings->list.at[i].value ?: "true";
    return NULL;
}

bool git_is_true(const char *value)
{
    return value &&
           fnmatch("@(true|yes|on|[1-9]*([0-9]))", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static void add_quoted(struct buf *out, struct reader text)
{
    buf_add_char(out, '"');
    for (uint8_t c; reader_byte(&text, &c);) {
        if (c == '"' || c == '\\' || c == '\n')
            buf_add_char(out, '\\');
        buf_add_char(out, (char)(c == '\n' ? 'n' : c));
    }
    buf_add_char(out, '"');
}

void git_setting_write(const char *key, const char *value, struct buf *out)
{
    const char *first = strchr(key, '.'), *last = strrchr(key, '.');

    if (!first)
        return;
    buf_printf(out, "[%.*s", (int)(first - key), key);
    if (first != last) {
        buf_add_char(out, ' ');
        add_quoted(out, reader_of(first + 1, (size_t)(last - first - 1)));
    }
    buf_printf(out, "]\n\t%s", last + 1);
    if (value) {
        buf_add_text(out, " = ");
        add_quoted(out, reader_of_text(value));
    }
    buf_add_char(out, '\n');
}

void git_without_filters(const struct git_settings *settings, bool keep_lfs, struct texts *options)
{
    for (size_t i = 0; i < settings->list.count; i++) {
        const char *key = settings->list.at[i].key;

        if (!git_key_is(key, "filter.*.@(clean|smudge|process|required)") ||
            (keep_lfs && text_starts(key, "filter.lfs.")))
            continue;
        texts_add(options, "-c", NULL);
        texts_printf(options, "%s=", key);
    }
}
