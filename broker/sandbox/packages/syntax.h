/* The syntaxes of package managers' files. Each is read into JSON and written from it, so that one
 * filter serves them all, and no comment or stray line of the original is ever copied. A reader
 * takes what people write in such files, and refuses the rest rather than guess. */
#pragma once

#include "base/json.h"

/* A place in a text that is UTF-8, with LF for line ends and a final NUL. */
struct text_cursor {
    const char *start, *at;
    unsigned depth;
    struct err *err;
};

struct file_syntax {
    const char *name;
    /* Gives an object, or NULL after cursor_fail. */
    json_t *(*read)(struct text_cursor *in);
    void (*write)(const json_t *tree, struct buf *out);
};

extern const struct file_syntax npmrc_syntax, ini_syntax, env_syntax, yarnrc_syntax, toml_syntax,
    yaml_syntax, xml_syntax;

/* NULL if there is none of that name. */
const struct file_syntax *syntax_find(const char *name);
/* Takes a file as an editor saved it. The error names a line, and quotes none of it. */
MUST_USE bool syntax_read(const struct file_syntax *syntax, struct reader bytes, json_t **out,
                          struct err *err);

/* For the readers. */

/* Sets the error, and returns NULL. */
json_t *cursor_fail(struct text_cursor *in, const char *what);
bool cursor_skip(struct text_cursor *in, const char *prefix);
void cursor_skip_spaces(struct text_cursor *in);
/* Skips spaces, line ends, and comments that start with "#". */
void cursor_skip_blank(struct text_cursor *in);
/* Skips spaces and such a comment. Whether the line or the text ends there. */
bool cursor_ends_line(struct text_cursor *in);
/* Takes the rest of the line, without its end. */
struct reader cursor_line(struct text_cursor *in);
/* Calls `read` one level deeper, unless that is too deep for the stack. */
json_t *cursor_nest(struct text_cursor *in, json_t *(*read)(struct text_cursor *in));
/* A string on one line: in double quotes with backslash escapes, or in single quotes without. */
json_t *cursor_quoted(struct text_cursor *in);
/* After a backslash: appends the character that the escape stands for. */
MUST_USE bool cursor_escape(struct text_cursor *in, struct buf *out);
/* A word without quotes: true, false, a whole number, or else a string. */
json_t *syntax_word(struct reader word);
json_t *syntax_string(struct reader text);

/* For the writers. */

/* Appends a string as it is, and another value as JSON. */
void syntax_add_bare(struct buf *out, const json_t *value);
void syntax_add_quoted(struct buf *out, const char *text);
/* Appends the text as it is if it has only letters, digits and these marks, and else in quotes. */
void syntax_add_name(struct buf *out, const char *text, const char *marks);
