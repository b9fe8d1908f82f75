/* A fingerprint finds a credential in a text, but does not give the credential away. The search
 * hashes every window of the credential's whole length, so it does the same work on a text that
 * nearly matches as on any other. A space and a plus count as one character, as in a form. */
#pragma once

#include "base/json.h"

enum { FINGERPRINT_LEN_MAX = 32 << 10, FINGERPRINT_DIGEST_SIZE = 16 };

struct fingerprint {
    uint32_t len;
    uint32_t rolling;                        /* picks the windows that are worth a digest */
    uint8_t digest[FINGERPRINT_DIGEST_SIZE]; /* decides */
};

/* Before the first fingerprint is made or used. One holds only under the key that it was made
 * with. A process that sets none gets a random key. */
void fingerprint_set_key(const char *text);

/* Of the first FINGERPRINT_LEN_MAX bytes of the longest stretch of printable ASCII in `secret`.
 * That is all of any token that chit accepts. `len` is 0 if there is no such stretch. */
struct fingerprint fingerprint_of(const char *secret);

json_t *fingerprint_write(const struct fingerprint *print);
MUST_USE bool fingerprint_read(const json_t *value, struct fingerprint *out);

/* The match is text[start] up to, but not including, text[end]. */
typedef void match_handler(void *arg, size_t start, size_t end);

/* Reports every match, also those that overlap. For one thread only. */
void fingerprints_find(const struct fingerprint *prints, size_t count, struct reader text,
                       match_handler *handler, void *arg);
