/* The certificates that upstreams are checked against.
 *
 * libcurl parses every root again for each connection, which takes 29 ms, and with GnuTLS it offers
 * no way to share a parsed store. So the roots stay here unparsed, and GnuTLS is given only those
 * that a chain names as an issuer. */
#pragma once

#include "base/buf.h"
#include "base/reader.h"

#include <gnutls/gnutls.h>

#define TRUST_HINT "if the server has a private CA, give its certificate with --ca-file or ca_file"

struct roots;

/* Reads every certificate of a PEM bundle. One that cannot be decoded is left out. */
MUST_USE bool roots_create(struct reader pem, struct roots **out, struct err *err);
void roots_drop(struct roots **slot);

/* Whether the chain, in DER with the leaf first, is valid now for a TLS server called `host`.
 * Any thread may call it. A pass is remembered briefly, as every request asks. */
MUST_USE bool roots_verify(struct roots *roots, const char *host, const gnutls_datum_t *chain,
                           size_t length, struct err *err);

/* Fails unless `pem` holds at least one certificate and all of them parse. */
MUST_USE bool roots_check_pem(struct reader pem, struct err *err);
