/* Certificates and a TLS server on loopback, for the tests of this folder. */
#pragma once

#include "base/buf.h"

#include <gnutls/x509.h>
#include <pthread.h>
#include <stdatomic.h>

struct identity {
    gnutls_x509_privkey_t key;
    gnutls_x509_crt_t cert;
};

struct profile {
    const char *name; /* the subject and, unless it is a CA, the host */
    bool ca, expired, client_only;
};

/* With no issuer it signs itself. */
struct identity identity_make(struct profile profile, const struct identity *issuer);
void identity_drop(struct identity *identity);
void identity_add_pem(struct buf *out, const struct identity *identity);

struct server {
    const char *reply; /* to every request; NULL to hang up instead, "" to stay silent */
    unsigned port;
    atomic_uint requests;
    int listener;
    pthread_t thread;
    gnutls_certificate_credentials_t credentials;
};

/* It shows `leaf` and, if not NULL, `intermediate`, and serves one connection at a time. */
void server_start(struct server *server, const struct identity *leaf,
                  const struct identity *intermediate);
void server_drop(struct server *server);
