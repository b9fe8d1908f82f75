#include "broker/upstream/roots.h"

#include "base/clock.h"

#include <gnutls/x509.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum { CHAIN_MAX = 16, PASS_SLOTS = 64, PASS_LIFE_MS = MINUTE_MS };

struct pass {
    uint8_t digest[crypto_generichash_BYTES]; /* of the host and the chain */
    int64_t until;
};

struct roots {
    gnutls_datum_t *der;
    size_t count;
    pthread_mutex_t lock; /* guards passes */
    struct pass passes[PASS_SLOTS];
};

struct chain {
    gnutls_x509_crt_t certs[CHAIN_MAX];
    unsigned length;
    gnutls_x509_trust_list_t issuers;
};

static gnutls_datum_t datum_of(struct reader in)
{
    return (gnutls_datum_t){(unsigned char *)in.at, (unsigned)in.left};
}

static bool next_certificate(struct reader *pem, struct reader *base64)
{
    struct reader before;

    return reader_until(pem, "-----BEGIN CERTIFICATE-----", &before) &&
           reader_until(pem, "-----END CERTIFICATE-----", base64);
}

bool roots_create(struct reader pem, struct roots **out, struct err *err)
{
    AUTO(roots) *roots = calloc(1, sizeof *roots);
    struct reader base64;
    size_t room = 1;

    for (struct reader rest = pem; next_certificate(&rest, &base64);)
        room++;
    if (!roots || !(roots->der = calloc(room, sizeof *roots->der)))
        return err_no_memory(err);
    pthread_mutex_init(&roots->lock, NULL);
    while (next_certificate(&pem, &base64)) {
        gnutls_datum_t text = datum_of(reader_trim(base64));

        if (gnutls_base64_decode2(&text, &roots->der[roots->count]) == 0)
            roots->count++;
    }
    *out = MOVE(roots);
    return true;
}

void roots_drop(struct roots **slot)
{
    struct roots *roots = MOVE(*slot);

    if (!roots)
        return;
    for (size_t i = 0; i < roots->count; i++)
        gnutls_free(roots->der[i].data);
    free(roots->der);
    free(roots);
}

bool roots_check_pem(struct reader pem, struct err *err)
{
    gnutls_datum_t text = datum_of(pem);
    gnutls_x509_crt_t *certs = NULL;
    unsigned count = 0;
    int status = gnutls_x509_crt_list_import2(&certs, &count, &text, GNUTLS_X509_FMT_PEM, 0);

    if (status < 0)
        return err_set(err, ERR_MALFORMED,
                       "give certificates in PEM; `openssl x509 -inform der` converts one",
                       "cannot read the CA certificates: %s", gnutls_strerror(status));
    for (unsigned i = 0; i < count; i++)
        gnutls_x509_crt_deinit(certs[i]);
    gnutls_free(certs);
    return true;
}

static void chain_drop(struct chain *chain)
{
    for (unsigned i = 0; i < chain->length; i++)
        gnutls_x509_crt_deinit(chain->certs[i]);
    if (chain->issuers)
        gnutls_x509_trust_list_deinit(chain->issuers, 1);
}

/* A root that issued `cert` has the issuer's name somewhere in its bytes. Other roots that do are
 * harmless: they are trusted too, and GnuTLS still builds and checks the path. */
static int add_issuers(const struct roots *roots, gnutls_x509_crt_t cert,
                       gnutls_x509_trust_list_t issuers)
{
    gnutls_datum_t name = {0};
    int status = gnutls_x509_crt_get_raw_issuer_dn(cert, &name);

    for (size_t i = 0; status >= 0 && i < roots->count; i++)
        if (memmem(roots->der[i].data, roots->der[i].size, name.data, name.size))
            (void)gnutls_x509_trust_list_add_trust_mem(
                issuers, &roots->der[i], NULL, GNUTLS_X509_FMT_DER, GNUTLS_TL_NO_DUPLICATES, 0);
    gnutls_free(name.data);
    return status;
}

static int chain_load(struct chain *chain, const struct roots *roots, const gnutls_datum_t *der,
                      size_t length)
{
    int status = gnutls_x509_trust_list_init(&chain->issuers, CHAIN_MAX);

    for (size_t i = 0; status >= 0 && i < length; i++) {
        status = gnutls_x509_crt_init(&chain->certs[i]);
        if (status < 0)
            break;
        chain->length++;
        status = gnutls_x509_crt_import(chain->certs[i], &der[i], GNUTLS_X509_FMT_DER);
        if (status >= 0)
            status = add_issuers(roots, chain->certs[i], chain->issuers);
    }
    return status;
}

static bool refuse(unsigned faults, struct err *err)
{
    static const struct {
        unsigned fault;
        const char *cause, *hint;
    } causes[] = {
        {GNUTLS_CERT_SIGNER_NOT_FOUND, "is not from a trusted CA", TRUST_HINT},
        {GNUTLS_CERT_UNEXPECTED_OWNER, "is for another host", "check the origin and connect_to"},
        {GNUTLS_CERT_EXPIRED, "has expired", "renew it, or check this machine's clock"},
        {GNUTLS_CERT_NOT_ACTIVATED, "is not valid yet", "check this machine's clock"},
        {GNUTLS_CERT_INSECURE_ALGORITHM, "uses a weak key or signature", "renew it"},
        {GNUTLS_CERT_PURPOSE_MISMATCH, "is not for a TLS server", "issue it with serverAuth"},
    };

    for (size_t i = 0; i < COUNT(causes); i++)
        if (faults & causes[i].fault)
            return err_set(err, ERR_UPSTREAM, causes[i].hint, "its certificate %s",
                           causes[i].cause);
    return err_set(err, ERR_UPSTREAM, TRUST_HINT, "its certificate chain is not valid");
}

static bool verify(const struct roots *roots, const char *host, const gnutls_datum_t *der,
                   size_t length, struct err *err)
{
    AUTO(chain) chain = {0};
    gnutls_typed_vdata_st expected[] = {
        {.type = GNUTLS_DT_DNS_HOSTNAME, .data = (unsigned char *)host},
        {.type = GNUTLS_DT_KEY_PURPOSE_OID, .data = (unsigned char *)GNUTLS_KP_TLS_WWW_SERVER},
    };
    unsigned faults = GNUTLS_CERT_INVALID;
    int status = chain_load(&chain, roots, der, length);

    if (status >= 0)
        status = gnutls_x509_trust_list_verify_crt2(
            chain.issuers, chain.certs, chain.length, expected, COUNT(expected),
            GNUTLS_PROFILE_TO_VFLAGS(GNUTLS_PROFILE_MEDIUM), &faults, NULL);
    if (status < 0)
        return err_set(err, ERR_UPSTREAM, "check the server's certificate",
                       "its certificate cannot be checked: %s", gnutls_strerror(status));
    return faults == 0 || refuse(faults, err);
}

static struct pass pass_for(const char *host, const gnutls_datum_t *chain, size_t length)
{
    struct pass pass = {.until = clock_boot() + PASS_LIFE_MS};
    crypto_generichash_state hash;

    crypto_generichash_init(&hash, NULL, 0, sizeof pass.digest);
    crypto_generichash_update(&hash, (const uint8_t *)host, strlen(host) + 1);
    for (size_t i = 0; i < length; i++) {
        crypto_generichash_update(&hash, (const uint8_t *)&chain[i].size, sizeof chain[i].size);
        crypto_generichash_update(&hash, chain[i].data, chain[i].size);
    }
    crypto_generichash_final(&hash, pass.digest, sizeof pass.digest);
    return pass;
}

bool roots_verify(struct roots *roots, const char *host, const gnutls_datum_t *chain, size_t length,
                  struct err *err)
{
    if (!chain || length == 0 || length > CHAIN_MAX)
        return err_set(err, ERR_UPSTREAM, "check the server's certificate",
                       "it sent %zu certificates, not 1 to %d", length, CHAIN_MAX);
    struct pass pass = pass_for(host, chain, length);
    struct pass *slot = &roots->passes[pass.digest[0] % PASS_SLOTS];

    pthread_mutex_lock(&roots->lock);
    struct pass known = *slot;
    pthread_mutex_unlock(&roots->lock);
    if (memcmp(known.digest, pass.digest, sizeof pass.digest) == 0 && clock_boot() < known.until)
        return true;
    if (!verify(roots, host, chain, length, err))
        return false;
    pthread_mutex_lock(&roots->lock);
    *slot = pass;
    pthread_mutex_unlock(&roots->lock);
    return true;
}
