#include "broker/gateway/net/leaf.h"

#include "base/list.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <gnutls/x509.h>
#include <sodium.h>

enum {
    UNUSED_LEAVES_MAX = 64,
    HOST_MAX = 255,
    COMMON_NAME_MAX = 64,
    SERIAL_BYTES = 16,
    KEY_ID_MAX = 64,
};

struct leaf {
    struct list node;
    char host[HOST_MAX + 1];
    gnutls_pcert_st certificate;
    size_t users;
};

static struct {
    const char *cert_pem, *key_pem;
    gnutls_x509_crt_t ca;
    gnutls_x509_privkey_t ca_key;
    gnutls_x509_privkey_t key; /* one for all leaves: it never leaves this process */
    gnutls_privkey_t signer;   /* that key in the form that TLS wants */
    struct list leaves;        /* the one that was used last is last */
} issuer;

void leaves_open(const char *cert, const char *key)
{
    issuer.cert_pem = cert;
    issuer.key_pem = key;
}

static void unload(void)
{
    gnutls_privkey_deinit(MOVE(issuer.signer));
    gnutls_x509_privkey_deinit(MOVE(issuer.key));
    gnutls_x509_privkey_deinit(MOVE(issuer.ca_key));
    gnutls_x509_crt_deinit(MOVE(issuer.ca));
}

static void evict(size_t keep)
{
    size_t unused = 0;

    LIST_EACH (leaf, &issuer.leaves, leaf, node)
        unused += leaf->users == 0;
    LIST_EACH (leaf, &issuer.leaves, leaf, node) {
        if (leaf->users || unused <= keep)
            continue;
        unused--;
        list_remove(&leaf->node);
        gnutls_pcert_deinit(&leaf->certificate);
        free(leaf);
    }
}

void leaves_close(void)
{
    evict(0);
    unload();
}

static gnutls_datum_t datum_of(const char *text)
{
    return (gnutls_datum_t){(unsigned char *)text, text ? (unsigned)strlen(text) : 0};
}

static bool load(void)
{
    gnutls_datum_t cert = datum_of(issuer.cert_pem), key = datum_of(issuer.key_pem);

    if (issuer.signer)
        return true;
    if (cert.data && key.data && !gnutls_x509_crt_init(&issuer.ca) &&
        !gnutls_x509_crt_import(issuer.ca, &cert, GNUTLS_X509_FMT_PEM) &&
        !gnutls_x509_privkey_init(&issuer.ca_key) &&
        !gnutls_x509_privkey_import2(issuer.ca_key, &key, GNUTLS_X509_FMT_PEM, NULL, 0) &&
        !gnutls_x509_privkey_init(&issuer.key) &&
        !gnutls_x509_privkey_generate(issuer.key, GNUTLS_PK_ECDSA,
                                      GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1), 0) &&
        !gnutls_privkey_init(&issuer.signer) &&
        !gnutls_privkey_import_x509(issuer.signer, issuer.key, 0))
        return true;
    unload();
    return false;
}

static bool set_names(gnutls_x509_crt_t cert, const char *host)
{
    const char *common = strlen(host) <= COMMON_NAME_MAX ? host : "chit gateway";
    uint8_t address[sizeof(struct in6_addr)];
    unsigned address_len = inet_pton(AF_INET, host, address) == 1    ? sizeof(struct in_addr)
                           : inet_pton(AF_INET6, host, address) == 1 ? sizeof(struct in6_addr)
                                                                     : 0;

    if (gnutls_x509_crt_set_dn_by_oid(cert, GNUTLS_OID_X520_COMMON_NAME, 0, common,
                                      (unsigned)strlen(common)))
        return false;
    if (address_len)
        return !gnutls_x509_crt_set_subject_alt_name(cert, GNUTLS_SAN_IPADDRESS, address,
                                                     address_len, GNUTLS_FSAN_SET);
    return !gnutls_x509_crt_set_subject_alt_name(cert, GNUTLS_SAN_DNSNAME, host,
                                                 (unsigned)strlen(host), GNUTLS_FSAN_SET);
}

/* Strict checkers, such as Python's since 3.13, want both key ids and the usages. */
static bool set_extensions(gnutls_x509_crt_t cert)
{
    uint8_t own[KEY_ID_MAX], authority[KEY_ID_MAX];
    size_t own_len = sizeof own, authority_len = sizeof authority;

    return !gnutls_x509_crt_set_basic_constraints(cert, 0, -1) &&
           !gnutls_x509_crt_set_key_usage(cert, GNUTLS_KEY_DIGITAL_SIGNATURE) &&
           !gnutls_x509_crt_set_key_purpose_oid(cert, GNUTLS_KP_TLS_WWW_SERVER, 0) &&
           !gnutls_x509_crt_get_key_id(cert, 0, own, &own_len) &&
           !gnutls_x509_crt_set_subject_key_id(cert, own, own_len) &&
           !gnutls_x509_crt_get_subject_key_id(issuer.ca, authority, &authority_len, NULL) &&
           !gnutls_x509_crt_set_authority_key_id(cert, authority, authority_len);
}

static bool sign(struct leaf *leaf)
{
    gnutls_x509_crt_t cert = NULL;
    uint8_t serial[SERIAL_BYTES];

    randombytes_buf(serial, sizeof serial);
    serial[0] = (serial[0] & 0x3F) | 0x40; /* positive, with no zero in front */
    bool ok = load() && !gnutls_x509_crt_init(&cert) && !gnutls_x509_crt_set_version(cert, 3) &&
              !gnutls_x509_crt_set_serial(cert, serial, sizeof serial) &&
              !gnutls_x509_crt_set_activation_time(
                  cert, gnutls_x509_crt_get_activation_time(issuer.ca)) &&
              !gnutls_x509_crt_set_expiration_time(
                  cert, gnutls_x509_crt_get_expiration_time(issuer.ca)) &&
              !gnutls_x509_crt_set_key(cert, issuer.key) && set_names(cert, leaf->host) &&
              set_extensions(cert) &&
              !gnutls_x509_crt_sign2(cert, issuer.ca, issuer.ca_key, GNUTLS_DIG_SHA256, 0) &&
              !gnutls_pcert_import_x509(&leaf->certificate, cert, 0);
    gnutls_x509_crt_deinit(cert);
    return ok;
}

static struct reader host_of(const char *origin)
{
    struct reader in = reader_of_text(origin), host = {0};

    reader_skip(&in, "https://");
    char end = reader_skip(&in, "[") ? ']' : ':';
    return reader_field(&in, end, &host) ? host : in;
}

/* NULL if it cannot be made. */
static struct leaf *leaf_for(struct reader host)
{
    LIST_EACH (leaf, &issuer.leaves, leaf, node)
        if (reader_is(host, leaf->host))
            return leaf;
    if (host.left > HOST_MAX)
        return NULL;
    AUTO_FREE struct leaf *fresh = NEW(leaf);
    memcpy(fresh->host, host.at, host.left);
    if (!sign(fresh))
        return NULL;
    evict(UNUSED_LEAVES_MAX);
    return MOVE(fresh);
}

bool leaf_take(const char *origin, struct leaf **out, struct err *err)
{
    struct leaf *leaf = leaf_for(host_of(origin));

    if (!leaf)
        return err_set(err, ERR_INTERNAL, "check the memory limits, or create a new task",
                       "cannot make a certificate for %s", origin);
    list_remove(&leaf->node);
    list_append(&issuer.leaves, &leaf->node);
    leaf->users++;
    *out = leaf;
    return true;
}

void leaf_give_back(struct leaf **slot)
{
    struct leaf *leaf = MOVE(*slot);

    if (leaf)
        leaf->users--;
}

gnutls_pcert_st *leaf_certificate(struct leaf *leaf)
{
    return &leaf->certificate;
}

gnutls_privkey_t leaf_key(void)
{
    return issuer.signer;
}
