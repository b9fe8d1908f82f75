/* In `details`, a blank line ends a paragraph, and a line that starts with a space is an example,
 * which is never reflowed. */
#include "base/command/help.h"
#include "base/json.h"

#include "base/text.h"

#include <ctype.h>
#include <sys/param.h>

enum { HELP_WIDTH = 80, FLAG_COLUMN_MAX = 28 };

static size_t current_column(const struct buf *out)
{
    const char *newline = memrchr(buf_text(out), '\n', out->len);

    return newline ? out->len - (size_t)(newline + 1 - out->data) : out->len;
}

/* Continues the current line with the words, starting each line at column `indent`. */
static void add_words(struct buf *out, struct reader words, size_t indent)
{
    struct reader word;

    while (reader_field(&words, ' ', &word)) {
        size_t column = current_column(out);
        if (column > indent && column + 1 + word.left > HELP_WIDTH) {
            buf_add_char(out, '\n');
            column = 0;
        }
        buf_printf(out, "%*s%.*s", column > indent ? 1 : (int)(indent - column), "", (int)word.left,
                   word.at);
    }
}

static void end_line(struct buf *out)
{
    if (current_column(out))
        buf_add_char(out, '\n');
}

static void add_details(struct buf *out, const char *details)
{
    struct reader in = reader_of_text(details), line;

    if (details)
        buf_add_char(out, '\n');
    while (reader_field(&in, '\n', &line)) {
        if (line.left && reader_peek(&line) != ' ') {
            add_words(out, line, 0);
            continue;
        }
        end_line(out);
        buf_printf(out, "%.*s\n", (int)line.left, line.at);
    }
    end_line(out);
}

/* A term, and its text from `column` on. */
static void add_entry(struct buf *out, const char *term, const char *text, size_t column)
{
    buf_printf(out, "  %s%s", term, strlen(term) + 4 > column ? "\n" : "");
    add_words(out, reader_of_text(text), column);
    end_line(out);
}

static void add_flag_term(struct buf *out, const struct flag *flag)
{
    if (flag->letter)
        buf_printf(out, "-%c, ", flag->letter);
    buf_printf(out, "--%s", flag->name);
    if (flag->value)
        buf_printf(out, " %s%s", flag->value, flag->repeats ? "..." : "");
}

void help_usage(const struct program *program, const struct command *command, struct buf *out)
{
    buf_printf(out, "%s %s", program->name, command->name);
    if (command->flags[1].name)
        buf_add_text(out, " [FLAGS]");
    if (command->operands)
        buf_printf(out, " %s", command->operands);
}

void help_command(const struct program *program, const struct command *command, struct buf *out)
{
    AUTO(buf) term = {0};
    size_t column = 0;

    buf_add_text(out, "Usage: ");
    help_usage(program, command, out);
    buf_add_text(out, "\n");
    add_details(out, command->summary);
    add_details(out, command->details);
    buf_add_text(out, "\nFlags:\n");
    for (const struct flag *flag = command->flags; flag->name; flag++, buf_truncate(&term, 0)) {
        add_flag_term(&term, flag);
        if (term.len + 4 <= FLAG_COLUMN_MAX)
            column = MAX(column, term.len + 4);
    }
    for (const struct flag *flag = command->flags; flag->name; flag++, buf_truncate(&term, 0)) {
        add_flag_term(&term, flag);
        add_entry(out, buf_text(&term), flag->help, column);
    }
}

void help_overview(const struct program *program, const char *group, struct buf *out)
{
    json_auto_t *words = command_words(program, group);
    const char *space = group ? " " : "", *prefix = group ? group : "";
    size_t column = 0;

    buf_printf(out, "Usage: %s%s%s COMMAND [FLAGS]\n", program->name, space, prefix);
    if (!group) {
        add_details(out, program->summary);
        add_details(out, program->details);
    }
    buf_add_text(out, "\nCommands:\n");
    JSON_EACH_MEMBER (word, text, words)
        column = MAX(column, strlen(word) + 4);
    JSON_EACH_MEMBER (word, text, words)
        add_entry(out, word, json_string_value(text), column);
    buf_printf(out, "\nSee '%s%s%s COMMAND --help' for a command's flags.\n", program->name, space,
               prefix);
}

/* One line of text for roff, in which nothing is a request or an escape. */
static void add_roff_line(struct buf *out, struct reader line)
{
    uint32_t character;

    if (reader_peek(&line) == '.')
        buf_add_text(out, "\\&");
    while (utf8_take(&line, &character)) {
        if (character == '-')
            buf_add_text(out, "\\-");
        else if (character >= 0x80 || strchr("\\'`\"~^", (int)character))
            buf_printf(out, "\\[u%04X]", character);
        else
            buf_add_char(out, (char)character);
    }
    buf_add_char(out, '\n');
}

static void add_roff_details(struct buf *out, const char *details)
{
    struct reader in = reader_of_text(details), line;
    bool paragraph_ended = true, in_example = false;

    while (reader_field(&in, '\n', &line)) {
        bool example = reader_peek(&line) == ' ';
        if (in_example && !example)
            buf_add_text(out, ".EE\n");
        if (line.left && paragraph_ended)
            buf_add_text(out, ".PP\n");
        if (example && !in_example)
            buf_add_text(out, ".EX\n");
        if (line.left)
            add_roff_line(out, line);
        paragraph_ended = !line.left;
        in_example = example;
    }
    if (in_example)
        buf_add_text(out, ".EE\n");
}

static void add_roff_command(struct buf *out, const struct program *program,
                             const struct command *command)
{
    AUTO(buf) term = {0};

    help_usage(program, command, &term);
    buf_add_text(out, ".SS ");
    add_roff_line(out, buf_reader(&term));
    add_roff_line(out, reader_of_text(command->summary));
    add_roff_details(out, command->details);
    for (const struct flag *flag = command->flags; flag->letter != 'h'; flag++) {
        buf_truncate(&term, 0);
        add_flag_term(&term, flag);
        buf_add_text(out, ".TP\n.B ");
        add_roff_line(out, buf_reader(&term));
        add_roff_line(out, reader_of_text(flag->help));
    }
}

void help_manual(const struct program *program, struct buf *out)
{
    buf_add_text(out, ".TH ");
    for (const char *c = program->name; *c; c++)
        buf_add_char(out, (char)toupper((unsigned char)*c));
    buf_printf(out, " 1 \"\" \"chit %s\" \"User Commands\"\n.SH NAME\n%s \\- ", CHIT_VERSION,
               program->name);
    add_roff_line(out, reader_of_text(program->summary));
    buf_printf(out, ".SH SYNOPSIS\n.B %s\n.I COMMAND\n.RI [ FLAGS ]\n.SH DESCRIPTION\n",
               program->name);
    buf_add_text(out, "Data goes to standard output, messages to standard error.\n"
                      "Every command takes\n.BR \\-\\-help .\n");
    add_roff_details(out, program->details);
    buf_add_text(out, ".SH COMMANDS\n");
    for (const struct command *command = program->commands; command->name; command++)
        add_roff_command(out, program, command);
    buf_add_text(out, ".SH EXIT STATUS\n0 done, 1 refused or failed, 2 wrong usage.\n"
                      "A command that runs another passes that one's status on.\n");
    buf_printf(out, ".SH SEE ALSO\n.BR %s (1)\n",
               text_equal(program->name, "chit") ? "chit\\-shim" : "chit");
}
