#include "broker/policy/core/path_fold.h"

#include "broker/policy/core/letters.h"
#include "broker/policy/core/pattern.h"
#include "broker/policy/core/texts.h"
#include "broker/policy/core/url_path.h"

enum { REPO_DEPTH_MAX = 3 }; /* /OWNER/NAME, perhaps below a forge's own folder */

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
static void add_name(struct reader written, enum path_fold fold, size_t depth, struct buf *folded,
                     struct buf *out)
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
        buf_add_char(out, '/');
        buf_add(out, name.at, name.left);
    }
}

static void add_path(const char *raw, enum path_fold fold, struct buf *out)
{
    AUTO(buf) decoded = {0};
    AUTO(buf) folded = {0};
    struct reader in = reader_of_text(raw), name;

    if (strchr(raw, '%')) {
        add_decoded(in, fold != FOLD_DECODE_SLASHES && fold != FOLD_DROP_ENDINGS, &decoded);
        in = buf_reader(&decoded);
    }
    for (size_t depth = 0; reader_field(&in, '/', &name);)
        if (name.left)
            add_name(name, fold, ++depth, &folded, out);
    if (fold == FOLD_DROP_FORMAT || fold == FOLD_NUMBERS)
        drop_format(out);
}

const char *path_folded(const struct spelt_path *path, enum path_fold fold)
{
    struct buf *cached = (struct buf *)&path->folded[fold];

    if (!cached->len)
        add_path(path->raw, fold, cached);
    return buf_text(cached);
}

bool path_might_match(const char *pattern, const struct spelt_path *path, bool as_folder)
{
    for (enum path_fold fold = 0; fold < FOLD_COUNT; fold++)
        if (pattern_matches_as(pattern, path_folded(path, fold), as_folder ? MATCH_BELOW : 0))
            return true;
    return false;
}

void spelt_path_drop(struct spelt_path *path)
{
    buf_drop(&path->canonical);
    for (size_t i = 0; i < FOLD_COUNT; i++)
        buf_drop(&path->folded[i]);
}
