/* Finds credentials in a text, however they are spelt: as they are, in base64, and either of these
 * under up to three layers of escapes. The text is decoded and compared with fingerprints, so each
 * step before a whole match depends on the text and on the credentials' lengths alone. */
#pragma once

#include "broker/wire/fingerprint.h"

/* Writes stars over each match in `out`, which is as long as `text` and does not overlap it. */
void mask_search(const struct fingerprint *prints, size_t count, struct reader text, char *out);

/* How many of the last bytes are printable ASCII, up to `most`. No match has any other byte. */
size_t printable_tail(struct reader text, size_t most);
