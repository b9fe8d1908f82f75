/* The certificate database of NSS, cert9.db, which Chromium reads. It is no part of the store, and
 * is here because it is SQLite. */
#pragma once

#include "base/buf.h"

/* All but the digest are DER. */
struct nss_root {
    struct reader certificate, name, serial, sha1;
};

/* Appends a database that trusts this one self-signed certificate to issue for TLS servers. */
MUST_USE bool nss_db_write(const struct nss_root *root, struct buf *out, struct err *err);
