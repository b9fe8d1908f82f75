/* --help and the manual page, both made from the command table. */
#pragma once

#include "base/buf.h"
#include "base/command/command.h"

/* Such as "chit secret add [FLAGS] NAME". */
void help_usage(const struct program *program, const struct command *command, struct buf *out);
void help_command(const struct program *program, const struct command *command, struct buf *out);
/* The commands of one group, or with NULL of the whole program. */
void help_overview(const struct program *program, const char *group, struct buf *out);
void help_manual(const struct program *program, struct buf *out);
