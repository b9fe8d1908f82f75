/* Certificates for the hosts that a task connects to, signed by the task's own CA. */
#pragma once

#include "base/err.h"

#include <gnutls/abstract.h>

struct leaf;

/* Borrows the CA's certificate and key, as PEM. Nothing is parsed until the first leaf is needed.
 */
void leaves_open(const char *cert, const char *key);
void leaves_close(void);

/* `origin` is in normal form. Give the leaf back when its connection has closed. */
MUST_USE bool leaf_take(const char *origin, struct leaf **out, struct err *err);
void leaf_give_back(struct leaf **slot);
gnutls_pcert_st *leaf_certificate(struct leaf *leaf);
gnutls_privkey_t leaf_key(void);
