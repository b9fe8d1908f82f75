#include "broker/policy/core/path_fold.h"

#include "broker/policy/core/letters.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/texts.h"
#include "broker/policy/core/url_path.h"

enum {
    REPO_DEPTH_MAX = 3, /* /OWNER/NAME, perhaps below a forge's own folder */
    READINGS_MAX = 12,  /* of one path; each deny rule is held against each */
};

const char *const repo_endings[] = {".git", ".rss", ".atom", NULL};

/* Windows ignores dots and spaces after a name, and SQL's = the spaces. Deeper in a path than a
 * repository stands, a feed's ending belongs to a file's name. */
static struct reader without_endings(struct reader name, size_t depth)
{
    for (size_t before = SIZE_MAX; name.left < before;) {
        before = name.left;
        reader_chop(&name, ".git");
        reader_chop(&name, ".");
        reader_chop(&name, " ");
        for (size_t i = 0; depth <= REPO_DEPTH_MAX && repo_endings[i]; i++)
            reader_chop(&name, repo_endings[i]);
    }
    return name;
}

/* An id is parsed as a number, so +07 is 7. */
static struct reader as_number(struct reader name)
{
    struct reader number = name, rest;

    reader_skip(&number, "+");
    rest = number;
    size_t digits = reader_span(&rest, DIGITS).left;
    if (digits == 0 || (rest.left && !reader_is(rest, ".json")))
        return name;
    while (digits-- > 1 && reader_skip(&number, "0"))
        continue;
    return number;
}

/* Rails, and so GitLab, takes an ending for the format of the reply. Its REST API knows only .json,
 * and its GraphQL endpoint any. */
static void drop_format(struct buf *out)
{
    const char *path = buf_text(out), *name = strrchr(path, '/'), *dot = strrchr(path, '.');

    if (strstr(path, "/api/") && (text_equal(dot, ".json") || text_starts(name, "/graphql.")))
        buf_truncate(out, (size_t)(dot - path));
}

/* What would be syntax in a pattern stays encoded. */
static void add_decoded(struct reader in, bool keep_slashes, struct buf *out)
{
    uint8_t byte = 0;
    bool escaped;

    while (in.left) {
        (void)path_take_decoded(&in, &byte, &escaped);
        if (byte == '%' || byte == '\0' ||
            (escaped && (byte == '*' || (byte == '/' && keep_slashes))))
            buf_printf(out, "%%%02x", byte);
        else
            buf_add_char(out, (char)byte);
    }
}

/* `folded` is room to work in. */
static void add_name(struct reader written, enum path_fold fold, size_t depth, char separator,
                     struct buf *folded, struct buf *out)
{
    buf_truncate(folded, 0);
    buf_add_folded(folded, written);
    struct reader name = buf_reader(folded);
    /* To most servers a name of invisible marks is still a name, which `*` must match. */
    if (name.left == 0 && fold != FOLD_DROP_ENDINGS)
        name = written;
    if (fold == FOLD_DROP_ENDINGS || fold == FOLD_NUMBERS)
        name = without_endings(name, depth);
    if (fold == FOLD_NUMBERS)
        name = as_number(name);
    if (name.left) {
        buf_add_char(out, separator);
        buf_add(out, name.at, name.left);
    }
}

/* Each part between two %2F is folded as a segment would be. */
static void add_soft_names(struct reader segment, enum path_fold fold, size_t *depth,
                           struct buf *folded, struct buf *out)
{
    size_t start = out->len;

    for (bool more = true; more;) {
        struct reader name;

        more = reader_until(&segment, "%2f", &name);
        if (!more)
            name = segment;
        if (name.left)
            add_name(name, fold, ++*depth, out->len == start ? '/' : SOFT_SLASH, folded, out);
    }
}

static void add_path(const char *raw, enum path_fold fold, bool soft, struct buf *out)
{
    AUTO(buf) decoded = {0};
    AUTO(buf) folded = {0};
    struct reader in = reader_of_text(raw), name;

    if (strchr(raw, '%')) {
        add_decoded(in, fold != FOLD_DECODE_SLASHES && (soft || fold != FOLD_DROP_ENDINGS),
                    &decoded);
        in = buf_reader(&decoded);
    }
    for (size_t depth = 0; reader_field(&in, '/', &name);)
        if (soft)
            add_soft_names(name, fold, &depth, &folded, out);
        else if (name.left)
            add_name(name, fold, ++depth, '/', &folded, out);
    if (fold == FOLD_DROP_FORMAT || fold == FOLD_NUMBERS)
        drop_format(out);
}

const char *path_folded(const struct spelt_path *path, enum path_fold fold)
{
    struct buf *cached = (struct buf *)&path->folded[fold];

    if (!cached->len)
        add_path(path->raw, fold, path->soft, cached);
    return buf_text(cached);
}

static bool any_fold_matches(const char *pattern, const struct spelt_path *path, unsigned flags)
{
    for (enum path_fold fold = 0; fold < FOLD_COUNT; fold++)
        if (pattern_matches_as(pattern, path_folded(path, fold), flags | MATCH_SOFT))
            return true;
    return false;
}

bool path_might_match(const struct folded_pattern *pattern, const struct spelt_path *path,
                      unsigned flags)
{
    bool differs = !text_equal(pattern->written, pattern->bare);

    if (any_fold_matches(pattern->written, path, flags))
        return true;
    /* Parameters come in any order, so a pattern with some stands for any, but not for none. */
    if (pattern->has_parameters && path->other_count == 0)
        return false;
    for (size_t i = 0; i < path->other_count; i++)
        if (any_fold_matches(pattern->bare, &path->others[i], flags))
            return true;
    return differs && any_fold_matches(pattern->bare, path, flags);
}

bool path_any_reading(const struct spelt_path *path,
                      bool (*test)(const struct spelt_path *reading, const void *context),
                      const void *context)
{
    for (size_t i = 0; i < path->other_count; i++)
        if (test(&path->others[i], context))
            return true;
    return test(path, context);
}

static void add_other(struct spelt_path *path, struct reader text)
{
    for (size_t i = 0; i < path->other_count; i++)
        if (reader_is(text, path->others[i].raw))
            return;
    path->others = array_grow(path->others, path->other_count, sizeof *path->others);
    struct spelt_path *other = &path->others[path->other_count++];

    *other = (struct spelt_path){.soft = true};
    buf_add(&other->opened, text.at, text.left);
    other->raw = buf_text(&other->opened);
    buf_add_replaced(&other->canonical, other->raw, "%2F", "/");
}

/* A parameter ends with its segment, at a %2F, or with the path. */
static void add_without_parameters(struct spelt_path *path, const char *text)
{
    AUTO(buf) to_slash = {0};
    AUTO(buf) to_escape = {0};
    struct reader in = reader_of_text(text), part;

    path_drop_parameters(text, &to_slash);
    add_other(path, buf_reader(&to_slash));
    for (bool more = true; more;) {
        AUTO(buf) piece = {0};

        more = reader_until(&in, "%2F", &part);
        buf_add(&piece, more ? part.at : in.at, more ? part.left : in.left);
        path_drop_parameters(buf_text(&piece), &to_escape);
        buf_add_text(&to_escape, more ? "%2F" : "");
    }
    add_other(path, buf_reader(&to_escape));
    add_other(path, reader_of(text, strcspn(text, ";")));
}

/* One server of a chain may drop the parameters, and the next decode again, so each reading is read
 * anew. */
static void add_others(struct spelt_path *path)
{
    add_other(path, buf_reader(&path->opened));
    for (size_t i = 0; i < path->other_count && path->other_count <= READINGS_MAX; i++) {
        const char *text = path->others[i].raw;
        AUTO(buf) decoded = {0};

        if (strchr(text, ';'))
            add_without_parameters(path, text);
        if (!path_decode_again(text, &decoded))
            add_other(path, buf_reader(&decoded));
    }
}

const char *path_spell(const char *raw, struct spelt_path *path)
{
    const char *flaw = path_canonical(raw, false, PATH_ALL, &path->opened);

    path->raw = raw;
    path->chars = flaw ? 0 : path_chars_in(raw, buf_text(&path->opened));
    if (path->chars) {
        path->closed = path_canonical(raw, false, PATH_IMPLIED, &path->canonical);
        add_others(path);
    }
    if (!path->chars || path->closed) {
        buf_truncate(&path->canonical, 0);
        buf_add_text(&path->canonical, buf_text(&path->opened));
    }
    if (path->other_count > READINGS_MAX)
        return "can be read in too many ways";
    return flaw;
}

static void drop_texts(struct spelt_path *path)
{
    buf_drop(&path->canonical);
    buf_drop(&path->opened);
    for (size_t i = 0; i < FOLD_COUNT; i++)
        buf_drop(&path->folded[i]);
}

void spelt_path_drop(struct spelt_path *path)
{
    for (size_t i = 0; i < path->other_count; i++)
        drop_texts(&path->others[i]);
    free(MOVE(path->others));
    path->other_count = 0;
    drop_texts(path);
}

static char *fold_pattern(const char *raw, enum path_fold fold)
{
    AUTO(buf) path = {0};
    char folded[PATTERN_MAX + 1];

    add_path(raw, fold, false, &path);
    pattern_fold(buf_text(&path), folded);
    return xstrdup(folded);
}

struct folded_pattern path_fold_pattern(const char *raw, const char *canonical)
{
    AUTO(buf) decoded = {0};
    AUTO(buf) bare = {0};

    buf_add_text(&decoded, canonical);
    for (unsigned round = 0; round < PATH_REDECODES_MAX; round++) {
        AUTO_FREE char *before = buf_take(&decoded);

        (void)path_decode_again(before, &decoded); /* path_canonical has found no flaw */
    }
    path_drop_parameters(buf_text(&decoded), &bare);
    return (struct folded_pattern){fold_pattern(raw, FOLD_KEEP_SLASHES),
                                   fold_pattern(buf_text(&bare), FOLD_DECODE_SLASHES),
                                   strchr(canonical, ';') != NULL};
}

void folded_pattern_drop(struct folded_pattern *pattern)
{
    free(pattern->written);
    free(pattern->bare);
}
