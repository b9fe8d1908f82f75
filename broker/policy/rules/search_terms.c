#include "broker/policy/rules/search_terms.h"

#include "base/text.h"
#include "broker/policy/core/texts.h"

#include <ctype.h>

/* Escapes, and what a server might turn into a quote, a space, a bracket or a colon. */
static bool has_doubtful_character(const char *search)
{
    static const uint32_t ranges[][2] = {
        {0, 0x1F},        {'\\', '\\'},     {'`', '`'},       {0x7F, 0xBF},
        {0x2000, 0x218F}, {0x3000, 0x303F}, {0xFE00, 0xFFFF},
    };

    return text_strays_into(search, ranges, COUNT(ranges));
}

static bool ends_word(int c)
{
    return c < 0 || c == ' ' || c == '(' || c == ')';
}

/* A phrase may start a word or a value, and a pattern or a single quote may not. "@name" is an
 * old way to add a user or a repository to a search. */
static bool take_word(struct reader *in, struct reader *word)
{
    struct reader phrase;
    uint8_t c, previous = ':';

    *word = *in;
    if (reader_peek(in) == '@')
        return false;
    for (; !ends_word(reader_peek(in)) && reader_byte(in, &c); previous = c) {
        bool starts = previous == ':' || previous == ',' || previous == '-';

        if ((c == '\'' && !isalnum(previous)) || (c == '/' && starts))
            return false;
        if (c == '"' && !(starts && reader_until(in, "\"", &phrase) &&
                          (ends_word(reader_peek(in)) || reader_peek(in) == ',')))
            return false;
    }
    word->left -= in->left;
    return true;
}

static bool holds_any(struct reader word, const json_t *texts)
{
    AUTO_FREE char *text = xstrndup((const char *)word.at, word.left);

    for (size_t i = 0; i < json_array_size(texts); i++)
        if (strcasestr(text, string_at(texts, i)))
            return true;
    return false;
}

/* Whether the word could negate the next one, or take it as its value. */
static bool binds_next(struct reader word)
{
    return reader_is_nocase(word, "NOT") || reader_chop(&word, ":") || reader_chop(&word, "-") ||
           reader_chop(&word, ",") || reader_chop(&word, "!");
}

bool search_is_confined(const char *search, const char *term, const json_t *never)
{
    struct reader in = reader_of_text(search), word, previous = reader_of_text("");
    size_t depth = 0;
    bool found = false;

    if (has_doubtful_character(search))
        return false;
    for (bool apart = true; in.left; apart = reader_span(&in, " ").left > 0) {
        if (reader_skip(&in, "(")) {
            depth++;
            continue;
        }
        if (reader_skip(&in, ")")) {
            if (depth-- == 0)
                return false;
            continue;
        }
        if (!take_word(&in, &word))
            return false;
        bool is_term = reader_is_nocase(word, term);

        if (is_term ? binds_next(previous)
                    : holds_any(word, never) || (depth == 0 && reader_is_nocase(word, "OR")))
            return false;
        found |= is_term && depth == 0 && apart && (in.left == 0 || reader_peek(&in) == ' ');
        if (word.left)
            previous = word;
    }
    return found && depth == 0;
}
