/* Completion scripts for bash, zsh and fish, made from the command table. */
#pragma once

#include "base/buf.h"
#include "base/command/command.h"

MUST_USE bool completion_script(const struct program *program, const char *shell, struct buf *out,
                                struct err *err);
