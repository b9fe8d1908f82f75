/* Certificates for the hosts that a task connects to, signed by the task's own CA. */
#pragma once

#include "base/json.h"

#include <gnutls/abstract.h>

struct leaf;

/* Keeps a reference to {"cert", "key"}; nothing is parsed until the first leaf is needed. */
void leaves_open(json_t *ca);
void leaves_close(void);

/* `origin` is in normal form. Give the leaf back when its connection has closed. */
MUST_USE bool leaf_take(const char *origin, struct leaf **out, struct err *err);
void leaf_give_back(struct leaf **slot);
gnutls_pcert_st *leaf_certificate(struct leaf *leaf);
gnutls_privkey_t leaf_key(void);
