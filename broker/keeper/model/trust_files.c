#include "broker/keeper/model/trust_files.h"

#include "base/file.h"
#include "base/text.h"
#include "store/nss_db.h"

#include <arpa/inet.h>
#include <gnutls/crypto.h>
#include <gnutls/x509.h>

enum { SHA1_BYTES = 20, SERIAL_MAX = 32, DER_INTEGER = 2, JKS_VERSION = 2, JKS_TRUSTED_ENTRY = 2 };

#define JKS_MAGIC 0xFEEDFEED
/* A keystore's digest starts with its password in UTF-16, which for cacerts is always "changeit",
 * and with these words. */
#define JKS_DIGEST_START "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

struct ca_parts {
    gnutls_x509_crt_t parsed;
    gnutls_datum_t der, name;
    uint8_t serial[2 + SERIAL_MAX]; /* with DER's tag and length */
    uint8_t sha1[SHA1_BYTES];
};

static void ca_parts_drop(struct ca_parts *parts)
{
    gnutls_x509_crt_deinit(parts->parsed);
    gnutls_free(parts->der.data);
    gnutls_free(parts->name.data);
}

static bool take_apart(const char *pem, struct ca_parts *out)
{
    const gnutls_datum_t text = {(unsigned char *)pem, (unsigned)strlen(pem)};
    size_t serial_len = SERIAL_MAX;

    if (gnutls_pem_base64_decode2("CERTIFICATE", &text, &out->der) ||
        gnutls_x509_crt_init(&out->parsed) ||
        gnutls_x509_crt_import(out->parsed, &out->der, GNUTLS_X509_FMT_DER) ||
        gnutls_x509_crt_get_raw_dn(out->parsed, &out->name) ||
        gnutls_x509_crt_get_serial(out->parsed, out->serial + 2, &serial_len))
        return false;
    out->serial[0] = DER_INTEGER;
    out->serial[1] = (uint8_t)serial_len;
    return !gnutls_hash_fast(GNUTLS_DIG_SHA1, out->der.data, out->der.size, out->sha1);
}

static void add_u32(struct buf *out, uint32_t number)
{
    buf_add(out, &(uint32_t){htonl(number)}, sizeof number);
}

static void add_java_text(struct buf *out, const char *text)
{
    buf_add(out, &(uint16_t){htons((uint16_t)strlen(text))}, sizeof(uint16_t));
    buf_add_text(out, text);
}

/* JKS, which every version of Java reads, whatever its default type of keystore is. */
static bool build_keystore(const struct ca_parts *ca, struct buf *out)
{
    const uint64_t made_at = (uint64_t)gnutls_x509_crt_get_activation_time(ca->parsed) * 1000;
    uint8_t digest[SHA1_BYTES];

    buf_add(out, JKS_DIGEST_START, sizeof JKS_DIGEST_START - 1);
    add_u32(out, JKS_MAGIC);
    add_u32(out, JKS_VERSION);
    add_u32(out, 1); /* the number of entries */
    add_u32(out, JKS_TRUSTED_ENTRY);
    add_java_text(out, "chit");
    add_u32(out, (uint32_t)(made_at >> 32));
    add_u32(out, (uint32_t)made_at);
    add_java_text(out, "X.509");
    add_u32(out, ca->der.size);
    buf_add(out, ca->der.data, ca->der.size);
    if (gnutls_hash_fast(GNUTLS_DIG_SHA1, out->data, out->len, digest))
        return false;
    buf_consume(out, sizeof JKS_DIGEST_START - 1);
    buf_add(out, digest, sizeof digest);
    return true;
}

static bool publish(const char *dir, const char *name, struct reader bytes, struct err *err)
{
    AUTO_FREE char *path = text_format("%s/%s", dir, name);

    return file_create(path, 0444, bytes.at, bytes.left, err);
}

bool trust_files_write(const char *dir, const char *ca_pem, struct err *err)
{
    AUTO_FREE char *nss_dir = text_format("%s/nssdb", dir);
    AUTO(ca_parts) ca = {0};
    AUTO(buf) keystore = {0};
    AUTO(buf) database = {0};

    if (!take_apart(ca_pem, &ca) || !build_keystore(&ca, &keystore))
        return err_set(err, ERR_INTERNAL, "check that GnuTLS allows SHA-1 as a digest here",
                       "cannot make the task's trust stores");
    const struct nss_root root = {
        .certificate = reader_of(ca.der.data, ca.der.size),
        .name = reader_of(ca.name.data, ca.name.size),
        .serial = reader_of(ca.serial, 2 + (size_t)ca.serial[1]),
        .sha1 = reader_of(ca.sha1, sizeof ca.sha1),
    };
    return publish(dir, "ca.pem", reader_of_text(ca_pem), err) &&
           publish(dir, "cacerts", buf_reader(&keystore), err) &&
           nss_db_write(&root, &database, err) && dir_make(nss_dir, 0755, err) &&
           publish(nss_dir, "cert9.db", buf_reader(&database), err);
}
