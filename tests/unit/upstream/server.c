#include "tests/unit/upstream/server.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DAY_S = 24 * 60 * 60 };

static void must(int status)
{
    if (status < 0)
        abort();
}

/* Until then GnuTLS does not see a new certificate's issuer, and drops that from a chain. */
static void reimport(gnutls_x509_crt_t cert)
{
    gnutls_datum_t der;

    must(gnutls_x509_crt_export2(cert, GNUTLS_X509_FMT_DER, &der));
    must(gnutls_x509_crt_import(cert, &der, GNUTLS_X509_FMT_DER));
    gnutls_free(der.data);
}

struct identity identity_make(struct profile profile, const struct identity *issuer)
{
    unsigned len = (unsigned)strlen(profile.name);
    struct identity made;

    must(gnutls_x509_privkey_init(&made.key));
    must(gnutls_x509_privkey_generate(made.key, GNUTLS_PK_ECDSA, 256, 0));
    must(gnutls_x509_crt_init(&made.cert));
    must(gnutls_x509_crt_set_key(made.cert, made.key));
    must(gnutls_x509_crt_set_version(made.cert, 3));
    must(gnutls_x509_crt_set_serial(made.cert, "\1", 1));
    must(gnutls_x509_crt_set_dn_by_oid(made.cert, GNUTLS_OID_X520_COMMON_NAME, 0, profile.name,
                                       len));
    must(gnutls_x509_crt_set_activation_time(made.cert, time(NULL) - 2 * DAY_S));
    must(gnutls_x509_crt_set_expiration_time(made.cert,
                                             time(NULL) + (profile.expired ? -DAY_S : DAY_S)));
    must(gnutls_x509_crt_set_basic_constraints(made.cert, profile.ca, -1));
    if (!profile.ca)
        must(gnutls_x509_crt_set_subject_alt_name(made.cert, GNUTLS_SAN_DNSNAME, profile.name, len,
                                                  GNUTLS_FSAN_SET));
    if (profile.client_only)
        must(gnutls_x509_crt_set_key_purpose_oid(made.cert, GNUTLS_KP_TLS_WWW_CLIENT, 0));
    issuer = issuer ? issuer : &made;
    must(gnutls_x509_crt_sign2(made.cert, issuer->cert, issuer->key, GNUTLS_DIG_SHA256, 0));
    reimport(made.cert);
    return made;
}

void identity_drop(struct identity *identity)
{
    gnutls_x509_privkey_deinit(identity->key);
    gnutls_x509_crt_deinit(identity->cert);
}

void identity_add_pem(struct buf *out, const struct identity *identity)
{
    gnutls_datum_t pem;

    must(gnutls_x509_crt_export2(identity->cert, GNUTLS_X509_FMT_PEM, &pem));
    buf_add(out, pem.data, pem.size);
    gnutls_free(pem.data);
}

static void converse(struct server *server, gnutls_session_t session)
{
    char request[4096];

    if (gnutls_handshake(session) < 0)
        return;
    while (gnutls_record_recv(session, request, sizeof request) > 0) {
        server->requests++;
        if (!server->reply)
            return;
        if (server->reply[0])
            (void)gnutls_record_send(session, server->reply, strlen(server->reply));
    }
}

static void *serve(void *context)
{
    struct server *server = context;

    for (int fd; (fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd)) {
        gnutls_session_t session;

        must(gnutls_init(&session, GNUTLS_SERVER));
        must(gnutls_set_default_priority(session));
        must(gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, server->credentials));
        gnutls_transport_set_int(session, fd);
        converse(server, session);
        gnutls_deinit(session);
    }
    return NULL;
}

void server_start(struct server *server, const struct identity *leaf,
                  const struct identity *intermediate)
{
    gnutls_x509_crt_t chain[] = {leaf->cert, intermediate ? intermediate->cert : NULL};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t len = sizeof address;

    must(gnutls_certificate_allocate_credentials(&server->credentials));
    must(gnutls_certificate_set_x509_key(server->credentials, chain, intermediate ? 2 : 1,
                                         leaf->key));
    must(server->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    must(bind(server->listener, (struct sockaddr *)&address, len));
    must(listen(server->listener, 1));
    must(getsockname(server->listener, (struct sockaddr *)&address, &len));
    server->port = ntohs(address.sin_port);
    must(-pthread_create(&server->thread, NULL, serve, server));
}

void server_drop(struct server *server)
{
    (void)shutdown(server->listener, SHUT_RDWR);
    (void)pthread_join(server->thread, NULL);
    (void)close(server->listener);
    gnutls_certificate_free_credentials(server->credentials);
}
