/* What command.c needs of the files that describe a program to people and to shells. */
#pragma once

#include "base/buf.h"
#include "base/command/command.h"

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

/* Such as "chit secret add [FLAGS] NAME". */
void help_usage(const struct program *program, const struct command *command, struct buf *out);
void help_command(const struct program *program, const struct command *command, struct buf *out);
/* The commands of one group, or with NULL of the whole program. */
void help_overview(const struct program *program, const char *group, struct buf *out);
void help_manual(const struct program *program, struct buf *out);
MUST_USE bool help_completion(const struct program *program, const char *shell, struct buf *out,
                              struct err *err);
