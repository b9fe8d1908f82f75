#include "base/command/completion.h"
#include "base/json.h"

#include "base/text.h"

/* Whether a placeholder, such as FILE or HOST_PATH[:PATH], stands for a file's name. */
static bool names_file(const char *placeholder)
{
    return placeholder && (strstr(placeholder, "FILE") || strstr(placeholder, "DIR") ||
                           strstr(placeholder, "PATH"));
}

/* Writes the text, putting a backslash before each byte of `special`. A quote becomes `quote`. */
static void add_escaped(struct buf *out, const char *text, const char *special, const char *quote)
{
    for (; *text; text++) {
        if (*text == '\'')
            buf_add_text(out, quote);
        else
            buf_printf(out, "%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

typedef void words_writer(struct buf *out, const struct program *program, const char *group,
                          json_t *words);

/* Calls the writer for each group's second words, and last for the first words. */
static void add_word_lists(struct buf *out, const struct program *program, words_writer *writer)
{
    json_auto_t *first = command_words(program, NULL);

    JSON_EACH_MEMBER (word, summary, first) {
        json_auto_t *second = command_words(program, word);
        if (json_object_size(second))
            writer(out, program, word, second);
    }
    writer(out, program, NULL, first);
}

static void bash_words(struct buf *out, UNUSED const struct program *program, const char *group,
                       json_t *words)
{
    buf_printf(out, "    '%s%s') offer='--help", group ? group : "", group ? " " : "");
    JSON_EACH_MEMBER (word, summary, words)
        buf_printf(out, " %s", word);
    buf_add_text(out, "' ;;\n");
}

static void bash_command(struct buf *out, const struct command *command)
{
    buf_printf(out, "    '%s '*)\n        flags='", command->name);
    for (const struct flag *flag = command->flags; flag->name; flag++)
        buf_printf(out, "%s--%s", flag == command->flags ? "" : " ", flag->name);
    buf_printf(out, "' files=%s\n",
               command->runs_command || names_file(command->operands) ? "yes" : "");
    for (const struct flag *flag = command->flags; flag->name; flag++)
        if (flag->value)
            buf_printf(out, "        [[ $3 == --%s ]] && files=%s\n", flag->name,
                       names_file(flag->value) ? "yes" : "");
    buf_add_text(out, "        ;;\n");
}

static void write_bash(const struct program *program, struct buf *out)
{
    buf_printf(out,
               "# bash completion for %s\n_%s() {\n"
               "    local word typed='' offer='' flags='' files=''\n"
               "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do typed+=\"$word \"; done\n"
               "    case $typed in\n"
               "    *' -- ') mapfile -t COMPREPLY < <(compgen -c -- \"$2\"); return ;;\n"
               "    *' -- '*) files=yes ;;\n",
               program->name, program->name);
    add_word_lists(out, program, bash_words);
    for (const struct command *command = program->commands; command->name; command++)
        bash_command(out, command);
    buf_printf(out,
               "    esac\n"
               "    [[ $2 == -* ]] && offer+=\" $flags\"\n"
               "    mapfile -t COMPREPLY < <(compgen -W \"$offer\" -- \"$2\")\n"
               "    [[ $files && $2 != -* ]] && compopt -o default\n"
               "    return 0\n}\ncomplete -F _%s %s\n",
               program->name, program->name);
}

static void zsh_words(struct buf *out, UNUSED const struct program *program, const char *group,
                      json_t *words)
{
    buf_printf(out, "    '%s')\n        offer=(\n", group ? group : "");
    JSON_EACH_MEMBER (word, summary, words) {
        buf_printf(out, "            '%s:", word);
        add_escaped(out, json_string_value(summary), "\\", "'\\''");
        buf_add_text(out, "'\n");
    }
    buf_add_text(out, "        )\n        _describe command offer ;;\n");
}

static void zsh_flag(struct buf *out, const struct flag *flag, const char *spelling)
{
    buf_printf(out, " \\\n            '%s%s%s[", flag->repeats ? "*" : "", spelling,
               flag->value && spelling[1] == '-' ? "=" : "");
    add_escaped(out, flag->help, "\\[]:", "'\\''");
    buf_add_char(out, ']');
    if (flag->value) {
        buf_add_char(out, ':');
        add_escaped(out, flag->value, "\\:", "'\\''");
        buf_printf(out, ":%s", names_file(flag->value) ? "_files" : " ");
    }
    buf_add_char(out, '\'');
}

static void zsh_command(struct buf *out, const struct command *command)
{
    int depth = strchr(command->name, ' ') ? 2 : 1;

    buf_printf(out,
               "    '%s' | '%s '*)\n        shift %d words\n        ((CURRENT -= %d))\n"
               "        _arguments -S",
               command->name, command->name, depth, depth);
    for (const struct flag *flag = command->flags; flag->name; flag++) {
        AUTO_FREE char *spelling = text_format("--%s", flag->name);
        zsh_flag(out, flag, spelling);
        if (flag->letter)
            zsh_flag(out, flag, (char[]){'-', flag->letter, '\0'});
    }
    if (command->runs_command)
        buf_add_text(out, " '*::command:_normal'");
    else if (command->operands)
        buf_printf(out, " '*:operand:%s'", names_file(command->operands) ? "_files" : " ");
    buf_add_text(out, " ;;\n");
}

static void write_zsh(const struct program *program, struct buf *out)
{
    const char *name = program->name;

    buf_printf(out, "#compdef %s\n_%s() {\n    local -a offer\n", name, name);
    buf_add_text(out, "    case \"${(j: :)words[2,CURRENT-1]}\" in\n");
    add_word_lists(out, program, zsh_words);
    for (const struct command *command = program->commands; command->name; command++)
        zsh_command(out, command);
    /* Loaded from fpath, the file is the function's body; sourced, it must register itself. */
    buf_printf(out,
               "    esac\n}\n"
               "if [[ $funcstack[1] == _%s ]]; then _%s \"$@\"; else compdef _%s %s; fi\n",
               name, name, name, name);
}

static void fish_description(struct buf *out, const char *text)
{
    buf_add_text(out, " -d '");
    add_escaped(out, text, "\\", "\\'");
    buf_add_text(out, "'\n");
}

static void fish_words(struct buf *out, const struct program *program, const char *group,
                       json_t *words)
{
    JSON_EACH_MEMBER (word, summary, words) {
        buf_printf(out, "complete -c %s -n '__%s_typed \"%s%s\"' -a %s", program->name,
                   program->name, group ? group : "", group ? " " : "", word);
        fish_description(out, json_string_value(summary));
    }
}

static void fish_command(struct buf *out, const char *program, const struct command *command)
{
    AUTO(buf) start = {0};

    buf_printf(&start, "complete -c %s -n '__%s_typed \"%s *\"'", program, program, command->name);
    if (command->runs_command || names_file(command->operands))
        buf_printf(out, "%s -F\n", buf_text(&start));
    for (const struct flag *flag = command->flags; flag->name; flag++) {
        buf_printf(out, "%s -l %s", buf_text(&start), flag->name);
        if (flag->letter)
            buf_printf(out, " -s %c", flag->letter);
        if (flag->value)
            buf_add_text(out, names_file(flag->value) ? " -r -F" : " -x");
        fish_description(out, flag->help);
    }
}

static void write_fish(const struct program *program, struct buf *out)
{
    const char *name = program->name;

    buf_printf(out,
               "# fish completion for %s\nfunction __%s_typed\n    set -l typed ''\n"
               "    for word in (commandline -opc)[2..]\n        set typed \"$typed$word \"\n"
               "    end\n    string match -q -- $argv[1] $typed\nend\ncomplete -c %s -f\n",
               name, name, name);
    add_word_lists(out, program, fish_words);
    for (const struct command *command = program->commands; command->name; command++)
        fish_command(out, name, command);
}

bool completion_script(const struct program *program, const char *shell, struct buf *out,
                       struct err *err)
{
    if (text_equal(shell, "bash"))
        write_bash(program, out);
    else if (text_equal(shell, "zsh"))
        write_zsh(program, out);
    else if (text_equal(shell, "fish"))
        write_fish(program, out);
    else
        return err_set(err, ERR_USAGE, "name bash, zsh or fish", "no completion for '%.64s'",
                       shell);
    return true;
}
