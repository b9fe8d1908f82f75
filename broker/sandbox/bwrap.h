/* bubblewrap: finding it, and turning a layout into its arguments. */
#pragma once

#include "broker/sandbox/host_facts.h"
#include "broker/sandbox/layout.h"

/* Major times 100, plus minor. */
enum { BWRAP_OLDEST = 8, BWRAP_WITH_OVERLAY = 11 };

/* `layout` may be NULL; see find_on_path. */
MUST_USE bool bwrap_find(const struct layout *layout, char **out, struct err *err);
MUST_USE bool bwrap_version(const char *bwrap, unsigned *out, struct err *err);
/* Tries the namespaces and mounts that a sandbox needs. The error's message has bubblewrap's own
 * words, and its hint the cause and the fix. */
MUST_USE bool bwrap_probe(const char *bwrap, struct err *err);
/* Sets the hint to why this host refused, and what lifts that. `said` is bubblewrap's output. */
void bwrap_diagnose(const char *said, const struct host_facts *host, struct err *err);

/* A command line, and the descriptors that it names. A failure is kept for invocation_check. */
struct invocation {
    struct buf words; /* each ended by NUL */
    ARRAY(int) fds;   /* owned, and kept open in the new program */
    int failure;      /* an errno value */
};

void invocation_drop(struct invocation *invocation);
/* The list ends with NULL. */
__attribute__((sentinel)) void invocation_add(struct invocation *invocation, ...);
/* Adds `flag` and the number of a descriptor, which it takes. */
void invocation_add_fd(struct invocation *invocation, const char *flag, int fd);
/* Adds `flag` and the number of a descriptor from which `text` can be read. */
void invocation_add_text(struct invocation *invocation, const char *flag, const char *text);
void invocation_add_namespaces(struct invocation *invocation);
/* With a `layer`, each writable mount becomes an overlay whose writes land there. `memory` caps
 * each directory that lives in memory, unless it is 0. */
void invocation_add_layout(struct invocation *invocation, const struct layout *layout,
                           const char *layer, int64_t memory);
MUST_USE bool invocation_check(const struct invocation *invocation, struct err *err);
/* In the new process: runs it with no variables and no other descriptors. Returns on failure. */
void invocation_exec(const struct invocation *invocation);
