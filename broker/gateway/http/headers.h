/* The header fields of a request or a reply, in order. Names compare without case. Values may hold
 * a credential, so they are wiped. */
#pragma once

#include "base/reader.h"

struct header {
    char *name;
    char *value; /* in the name's allocation */
};

struct headers {
    struct header *at;
    size_t count;
};

void headers_drop(struct headers *headers);
void headers_add(struct headers *headers, struct reader name, struct reader value);
/* Replaces every field of that name. */
void headers_set(struct headers *headers, const char *name, const char *value);
void headers_remove(struct headers *headers, const char *name);
void headers_remove_at(struct headers *headers, size_t index);
/* Removes the fields that concern one connection only, and those that Connection names. */
void headers_remove_hop(struct headers *headers);

/* The first field of that name, or NULL. */
const char *headers_get(const struct headers *headers, const char *name);
size_t headers_count(const struct headers *headers, const char *name);
/* Whether a field of that name has `word` in its comma-separated list. */
bool headers_list_has(const struct headers *headers, const char *name, const char *word);

/* Whether a name is among a NULL-ended list. */
bool header_name_in(const char *name, const char *const *names);
/* Whether it is there as CGI and its heirs read a name, with any mark for a hyphen. An entry that
 * ends in '*' stands for all that start so. */
bool header_name_reads_as(const char *name, const char *const *names);
/* What RFC 9110 allows: a token, and text without control characters. */
bool header_name_is_valid(struct reader name);
bool header_value_is_valid(struct reader value);
