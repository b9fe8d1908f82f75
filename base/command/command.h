/* The command table of a program. Parsing, --help, manual pages and completion all come from it. */
#pragma once

#include "base/err.h"

struct flag {
    const char *name;  /* without the dashes; NULL ends a list */
    const char *value; /* such as "FILE"; NULL for a switch */
    const char *help;
    bool repeats;
    char letter; /* a short form, or 0 */
};

struct args {
    const struct command *command;
    json_t *flags;   /* by name: true, a string, or an array of strings for one that repeats */
    char **operands; /* NULL-ended */
    int operand_count;
    int status; /* the exit status after success; `run` and `exec` set it */
    const struct program *program;
};

enum { OPERANDS_ANY = -1 };

struct command {
    const char *name;     /* "status" or "secret add"; NULL ends a list */
    const char *operands; /* as usage shows them */
    int min_operands, max_operands;
    const char *summary; /* one line */
    const char *details; /* paragraphs, or NULL */
    const struct flag *flags;
    bool prints_data;  /* takes --json */
    bool runs_command; /* the first operand ends the flags, as "--" does */
    /* On false the error is reported; ERR_USAGE exits with 2, any other with 1. */
    bool (*run)(struct args *args, struct err *err);
};

struct program {
    const char *name, *summary, *details;
    const struct command *const *groups; /* lists of commands */
    size_t group_count;
};

/* Runs the command that argv names, and returns the exit status. */
int program_main(const struct program *program, int argc, char **argv);

/* NULL or false if the flag was not given. */
const char *args_value(const struct args *args, const char *name);
json_t *args_values(const struct args *args, const char *name);
bool args_has(const struct args *args, const char *name);

/* Walks every command of a program, the built-in ones last. Start with {program}. */
struct command_walk {
    const struct program *program;
    size_t group, index;
};

const struct command *command_next(struct command_walk *walk);
/* The flag at `index`, counting --json and --help after the command's own; NULL past the end. */
const struct flag *command_flag(const struct command *command, size_t index);
/* "add" for the command "secret add" and the group "secret"; NULL if it is not in the group. */
const char *command_in_group(const struct command *command, const char *group);
/* The distinct words that may follow `group`, or with NULL the first words: an object from each
 * word to its command's summary, or to the commands of the group that it names. */
json_t *command_words(const struct program *program, const char *group);
