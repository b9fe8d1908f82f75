#include "broker/upstream/upstream.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/url.h"

#include <arpa/inet.h>
#include <glob.h>
#include <gnutls/x509.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define TRUST_HINT "if the server has a private CA, give its certificate with --ca-file or ca_file"

enum { BUNDLE_MAX = 16 << 20 };

struct upstream {
    struct curl_slist *connect_to;
    char *proxy, *no_proxy;
    /* libcurl checks a certificate against `pem` and `hashed_roots`. Parsing the system's whole
     * bundle takes 29 ms for each connection, so it is in `pem` only if there is no directory that
     * OpenSSL can search by hash, or if the proxy speaks TLS. */
    struct buf pem;
    const char *hashed_roots;
    /* For an HTTPS proxy, `pem` as a file in memory, because libcurl caches what a file holds. */
    int proxy_roots;
    char *proxy_roots_path;
};

static void *wipe_realloc(void *old, size_t size)
{
    void *memory = xmalloc(size);

    if (old)
        memcpy(memory, old, MIN(size, malloc_usable_size(old)));
    wipe_free(old);
    return memory;
}

void upstream_wipe_freed_memory(void)
{
    (void)curl_global_init_mem(CURL_GLOBAL_DEFAULT, xmalloc, wipe_free, wipe_realloc, xstrdup,
                               xcalloc);
}

/* A machine may have no bundle: then only `ca_pem` is trusted. */
static bool read_system_bundle(struct buf *pem, struct err *err)
{
    const char *paths[] = {
        curl_version_info(CURLVERSION_NOW)->cainfo,
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
        "/etc/ssl/cert.pem",
    };

    for (size_t i = 0; i < COUNT(paths); i++)
        if (paths[i] && access(paths[i], R_OK) == 0)
            return file_read(paths[i], BUNDLE_MAX, pem, err);
    return true;
}

static const char *find_hashed_roots(void)
{
    const char *directory = curl_version_info(CURLVERSION_NOW)->capath;
    glob_t found;

    if (!directory)
        return NULL;
    AUTO_FREE char *pattern = text_format("%s/????????.0", directory);
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return NULL;
    globfree(&found);
    return directory;
}

/* libcurl would notice a damaged `ca_file` only at the first request. */
static bool check_pem(const char *pem, struct err *err)
{
    gnutls_datum_t text = {(unsigned char *)pem, (unsigned)strlen(pem)};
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

static bool load_roots(struct upstream *upstream, const char *ca_pem, struct err *err)
{
    bool tls_proxy = text_starts(upstream->proxy, "https://");

    if (ca_pem && !check_pem(ca_pem, err))
        return false;
    upstream->hashed_roots = tls_proxy ? NULL : find_hashed_roots();
    if (!upstream->hashed_roots && !read_system_bundle(&upstream->pem, err))
        return false;
    if (ca_pem)
        buf_printf(&upstream->pem, "\n%s", ca_pem);
    if (!tls_proxy)
        return true;
    upstream->proxy_roots = memfd_create("roots", MFD_CLOEXEC);
    if (upstream->proxy_roots < 0)
        return err_errno(err, "cannot hold the roots for the proxy");
    upstream->proxy_roots_path = text_format("/proc/self/fd/%d", upstream->proxy_roots);
    return fd_write_all(upstream->proxy_roots, upstream->pem.data, upstream->pem.len, err);
}

static bool load_mappings(struct upstream *upstream, const json_t *list, struct err *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        struct host_mapping mapping;

        if (!host_mapping_parse(text, &mapping))
            return err_set(err, ERR_MALFORMED, "write it like forge.test:443:127.0.0.1:8443",
                           "connect_to[%zu] is not HOST:PORT:ADDR:PORT", i);
        upstream->connect_to = allocated(curl_slist_append(upstream->connect_to, text));
    }
    return true;
}

bool upstream_open(const json_t *settings, struct upstream **out, struct err *err)
{
    const char *proxy = json_get_string(settings, "proxy");
    const char *no_proxy = json_get_string(settings, "no_proxy");

    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_INTERNAL, "check the installation", "cannot start libcurl");
    AUTO(upstream) *upstream = NEW(upstream);
    /* Empty strings keep libcurl from reading the environment. */
    upstream->proxy = xstrdup(proxy ? proxy : "");
    upstream->no_proxy = xstrdup(no_proxy ? no_proxy : "");
    upstream->proxy_roots = -1;
    if (!load_mappings(upstream, json_object_get(settings, "connect_to"), err) ||
        !load_roots(upstream, json_get_string(settings, "ca_pem"), err))
        return false;
    *out = MOVE(upstream);
    return true;
}

void upstream_drop(struct upstream **slot)
{
    struct upstream *upstream = MOVE(*slot);

    if (!upstream)
        return;
    curl_slist_free_all(upstream->connect_to);
    wipe_free(upstream->proxy);
    free(upstream->no_proxy);
    buf_drop(&upstream->pem);
    fd_drop(&upstream->proxy_roots);
    free(upstream->proxy_roots_path);
    free(upstream);
}

/* Replaces the roots that libcurl was built with, for the upstream and for a proxy. */
static bool configure_roots(const struct upstream *upstream, CURL *easy)
{
    struct curl_blob pem = {upstream->pem.data, upstream->pem.len, CURL_BLOB_NOCOPY};

    if (upstream->proxy_roots_path &&
        (curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, upstream->proxy_roots_path) ||
         curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, NULL)))
        return false;
    return !curl_easy_setopt(easy, CURLOPT_CAINFO, NULL) &&
           !curl_easy_setopt(easy, CURLOPT_CAPATH, upstream->hashed_roots) &&
           (pem.len == 0 || !curl_easy_setopt(easy, CURLOPT_CAINFO_BLOB, &pem));
}

static CURLcode allow_only_http(CURL *easy)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    return curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    return curl_easy_setopt(easy, CURLOPT_PROTOCOLS, CURLPROTO_HTTP | CURLPROTO_HTTPS);
#endif
}

bool upstream_configure(const struct upstream *upstream, CURL *easy, struct err *err)
{
    if (allow_only_http(easy) || curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 0L) ||
        curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L) ||
        curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
        curl_easy_setopt(easy, CURLOPT_CONNECT_TO, upstream->connect_to) ||
        curl_easy_setopt(easy, CURLOPT_PROXY, upstream->proxy) ||
        curl_easy_setopt(easy, CURLOPT_NOPROXY, upstream->no_proxy) ||
        curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) ||
        !configure_roots(upstream, easy))
        return err_set(err, ERR_INTERNAL, "chit needs libcurl 7.80 or later, built with OpenSSL",
                       "libcurl refused a setting");
    return true;
}

static const char *failure_hint(CURLcode code)
{
    switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST:
        return "check the origin's spelling, and DNS and the proxy setting on the broker's host";
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_PROXY:
        return "check the broker's proxy setting";
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return TRUST_HINT;
    case CURLE_SSL_CONNECT_ERROR:
        /* Behind an HTTPS proxy, OpenSSL reports an untrusted certificate in this way too. */
        return "check that the port speaks TLS 1.2 or later, with a certificate that chit trusts";
    default:
        return "check that the upstream is up and that the broker's host can reach it";
    }
}

bool upstream_failure(CURL *easy, CURLcode code, struct err *err)
{
    struct authority peer;
    const char *url = NULL;
    long number = 0, proxy_status = 0;
    char cause[128];

    (void)curl_easy_getinfo(easy, CURLINFO_OS_ERRNO, &number);
    (void)curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
    if (proxy_status >= 300)
        err_set(err, ERR_UPSTREAM, failure_hint(CURLE_PROXY), "the proxy answered %ld",
                proxy_status);
    else if (code == CURLE_COULDNT_CONNECT && number)
        err_set(err, ERR_UPSTREAM, failure_hint(code), "cannot connect: %s",
                strerror_r((int)number, cause, sizeof cause));
    else
        err_set(err, ERR_UPSTREAM, failure_hint(code), "%s", curl_easy_strerror(code));
    if (curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url) || !url_authority(url, &peer))
        return err_prefix(err, "the upstream");
    return err_prefix(err, "%s:%u", peer.host, peer.port);
}

bool upstream_maps(const struct upstream *upstream, const char *origin)
{
    struct authority peer;
    struct host_mapping mapping;

    if (!url_authority(origin, &peer))
        return false;
    /* As in libcurl, the first entry that matches decides. */
    for (const struct curl_slist *entry = upstream->connect_to; entry; entry = entry->next)
        if (host_mapping_parse(entry->data, &mapping) &&
            (mapping.host.left == 0 || reader_is_nocase(mapping.host, peer.host)) &&
            (mapping.port == 0 || mapping.port == peer.port))
            return mapping.address.left > 0;
    return false;
}

bool upstream_proxies(const struct upstream *upstream, const char *origin)
{
    struct reader list = reader_of_text(upstream->no_proxy), entry;
    struct authority peer;
    struct in_addr address;

    if (!upstream->proxy[0] || !url_authority(origin, &peer))
        return false;
    /* Versions of libcurl read no_proxy differently, so anything that might match counts. */
    if (list.left && (strchr(peer.host, ':') || inet_aton(peer.host, &address)))
        return false;
    while (reader_field(&list, ',', &entry)) {
        for (struct reader name; reader_field(&entry, ' ', &name);) {
            name = reader_trim(name);
            reader_skip(&name, ".");
            reader_chop(&name, ".");
            for (const char *tail = peer.host; name.left && *tail; tail++)
                if (reader_is(name, "*") || !strncasecmp(tail, (const char *)name.at, name.left))
                    return false;
        }
    }
    return true;
}
