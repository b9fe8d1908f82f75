#include "broker/upstream/upstream.h"

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "broker/upstream/roots.h"
#include "broker/upstream/url.h"

#include <arpa/inet.h>
#include <glob.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { BUNDLE_MAX = 16 << 20 };

struct upstream {
    struct curl_slist *connect_to;
    char *proxy, *no_proxy;
    /* With GnuTLS, libcurl's own check is replaced by one against these. */
    struct roots *roots;
    /* With another library, libcurl checks against `pem` and, if set, a directory that it searches
     * by hash as needed. The system's bundle is in `pem` only where there is no such directory. */
    struct buf pem;
    char *hashed_roots;
    /* The roots for an HTTPS proxy, as a file in memory, since GnuTLS takes only a file. */
    int proxy_roots;
    char *proxy_roots_path;
};

/* libcurl passes a callback one pointer, which has to be the handle; so these are not in it. */
static const struct upstream *opened;
static _Thread_local struct {
    const CURL *easy;
    struct err err;
} distrusted;

static void *wipe_realloc(void *old, size_t size)
{
    void *memory = malloc(size ? size : 1);

    if (memory && old) {
        memcpy(memory, old, MIN(size, malloc_usable_size(old)));
        wipe_free(old);
    }
    return memory;
}

void upstream_wipe_freed_memory(void)
{
    (void)curl_global_init_mem(CURL_GLOBAL_DEFAULT, malloc, wipe_free, wipe_realloc, strdup,
                               calloc);
}

static bool curl_uses_gnutls(void)
{
    return text_starts(curl_version_info(CURLVERSION_NOW)->ssl_version, "GnuTLS/");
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

static char *find_hashed_roots(void)
{
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
    glob_t found;

    if (!curl->capath || !text_starts(curl->ssl_version, "OpenSSL/"))
        return NULL;
    AUTO_FREE char *pattern = text_format("%s/????????.0", curl->capath);
    if (!pattern || glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return NULL;
    globfree(&found);
    return strdup(curl->capath);
}

static bool load_proxy_roots(struct upstream *upstream, struct err *err)
{
    upstream->proxy_roots = memfd_create("roots", MFD_CLOEXEC);
    if (upstream->proxy_roots < 0)
        return err_errno(err, "cannot hold the roots for the proxy");
    upstream->proxy_roots_path = text_format("/proc/self/fd/%d", upstream->proxy_roots);
    if (!upstream->proxy_roots_path)
        return err_no_memory(err);
    return fd_write_all(upstream->proxy_roots, upstream->pem.data, upstream->pem.len, err);
}

static bool load_roots(struct upstream *upstream, const char *ca_pem, struct err *err)
{
    bool tls_proxy = text_starts(upstream->proxy, "https://");

    if (ca_pem && !roots_check_pem(reader_of_text(ca_pem), err))
        return false;
    upstream->hashed_roots = tls_proxy ? NULL : find_hashed_roots();
    if (!upstream->hashed_roots && !read_system_bundle(&upstream->pem, err))
        return false;
    if (ca_pem)
        buf_printf(&upstream->pem, "\n%s", ca_pem);
    if (!buf_check(&upstream->pem, err) || (tls_proxy && !load_proxy_roots(upstream, err)))
        return false;
    if (!curl_uses_gnutls())
        return true;
    bool ok = roots_create(reader_of(upstream->pem.data, upstream->pem.len), &upstream->roots, err);
    buf_drop(&upstream->pem);
    return ok;
}

/* An empty host or a port of 0 stands for any, on the left, and for the same, on the right. */
struct mapping {
    struct reader host, address;
    uint64_t port, address_port;
};

static bool take_endpoint(struct reader *in, struct reader *host, uint64_t *port)
{
    *port = 0;
    return url_take_host(in, host) && reader_skip(in, ":") &&
           (in->left == 0 || reader_peek(in) == ':' ||
            (reader_number(in, 10, UINT16_MAX, port) && *port));
}

static bool mapping_parse(const char *text, struct mapping *out)
{
    struct reader in = reader_of_text(text);

    return take_endpoint(&in, &out->host, &out->port) && reader_skip(&in, ":") &&
           take_endpoint(&in, &out->address, &out->address_port) && in.left == 0 &&
           (out->address.left || out->address_port);
}

static bool load_mappings(struct upstream *upstream, const json_t *list, struct err *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        struct mapping mapping;

        if (!mapping_parse(text, &mapping))
            return err_set(err, ERR_MALFORMED, "write it like forge.test:443:127.0.0.1:8443",
                           "connect_to[%zu] is not HOST:PORT:ADDR:PORT", i);
        struct curl_slist *longer = curl_slist_append(upstream->connect_to, text);
        if (!longer)
            return err_no_memory(err);
        upstream->connect_to = longer;
    }
    return true;
}

bool upstream_open(const json_t *settings, struct upstream **out, struct err *err)
{
    const char *proxy = json_get_string(settings, "proxy");
    const char *no_proxy = json_get_string(settings, "no_proxy");

    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_INTERNAL, "check the installation", "cannot start libcurl");
    AUTO(upstream) *upstream = calloc(1, sizeof *upstream);
    if (!upstream)
        return err_no_memory(err);
    /* Empty strings keep libcurl from reading the environment. */
    *upstream = (struct upstream){.proxy = strdup(proxy ? proxy : ""),
                                  .no_proxy = strdup(no_proxy ? no_proxy : ""),
                                  .proxy_roots = -1};
    if (!upstream->proxy || !upstream->no_proxy)
        return err_no_memory(err);
    if (!load_mappings(upstream, json_object_get(settings, "connect_to"), err) ||
        !load_roots(upstream, json_get_string(settings, "ca_pem"), err))
        return false;
    opened = upstream;
    *out = MOVE(upstream);
    return true;
}

void upstream_drop(struct upstream **slot)
{
    struct upstream *upstream = MOVE(*slot);

    if (!upstream)
        return;
    if (opened == upstream)
        opened = NULL;
    curl_slist_free_all(upstream->connect_to);
    wipe_free(upstream->proxy);
    free(upstream->no_proxy);
    roots_drop(&upstream->roots);
    buf_drop(&upstream->pem);
    free(upstream->hashed_roots);
    fd_drop(&upstream->proxy_roots);
    free(upstream->proxy_roots_path);
    free(upstream);
}

static bool verify_peer(CURL *easy, struct roots *roots, struct err *err)
{
    struct curl_tlssessioninfo *tls = NULL;
    struct authority peer;
    const char *url = NULL;
    unsigned length = 0;

    if (curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url) || !url_authority(url, &peer))
        return err_set(err, ERR_UPSTREAM, "check the origin", "its URL names no plain host");
    if (!peer.tls)
        return true;
    if (curl_easy_getinfo(easy, CURLINFO_TLS_SSL_PTR, &tls) || !tls ||
        tls->backend != CURLSSLBACKEND_GNUTLS || !tls->internals)
        return err_set(err, ERR_UPSTREAM, "check the installation of libcurl",
                       "its certificate is not available");
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(tls->internals, &length);
    return roots_verify(roots, peer.host, chain, length, err);
}

bool upstream_peer_is_trusted(CURL *easy)
{
    distrusted.easy = NULL;
    if (!opened)
        return false;
    if (!opened->roots || verify_peer(easy, opened->roots, &distrusted.err))
        return true;
    distrusted.easy = easy;
    return false;
}

/* libcurl calls this once it is connected, before it sends any byte of any request. */
static int before_request(void *easy, char *address, char *local_address, int port, int local_port)
{
    (void)address, (void)local_address, (void)port, (void)local_port;
    return upstream_peer_is_trusted(easy) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static bool configure_roots(const struct upstream *upstream, CURL *easy)
{
    struct curl_blob pem = {upstream->pem.data, upstream->pem.len, CURL_BLOB_NOCOPY};

    if (upstream->proxy_roots_path &&
        (curl_easy_setopt(easy, CURLOPT_PROXY_CAINFO, upstream->proxy_roots_path) ||
         curl_easy_setopt(easy, CURLOPT_PROXY_CAPATH, NULL)))
        return false;
    if (curl_easy_setopt(easy, CURLOPT_CAINFO, NULL) ||
        curl_easy_setopt(easy, CURLOPT_CAPATH, upstream->hashed_roots))
        return false;
    if (!upstream->roots)
        return pem.len == 0 || !curl_easy_setopt(easy, CURLOPT_CAINFO_BLOB, &pem);
    /* In this order, so that libcurl's check is off only once ours is on. */
    return !curl_easy_setopt(easy, CURLOPT_PREREQDATA, easy) &&
           !curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_request) &&
           !curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
}

static CURLcode allow_only_http(CURL *easy)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    return curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    return curl_easy_setopt(easy, CURLOPT_PROTOCOLS, CURLPROTO_HTTP | CURLPROTO_HTTPS);
#endif
}

/* Inside an HTTPS proxy's tunnel, libcurl with GnuTLS (seen in 7.88) misses a reply that arrives
 * together with a TLS 1.3 session ticket, and waits for it until its time runs out. */
static long tls_versions(const struct upstream *upstream)
{
    bool stalls = upstream->roots && upstream->proxy_roots_path;

    return CURL_SSLVERSION_TLSv1_2 | (stalls ? CURL_SSLVERSION_MAX_TLSv1_2 : 0);
}

bool upstream_configure(const struct upstream *upstream, CURL *easy, struct err *err)
{
    if (allow_only_http(easy) || curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 0L) ||
        curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L) ||
        curl_easy_setopt(easy, CURLOPT_SSLVERSION, tls_versions(upstream)) ||
        curl_easy_setopt(easy, CURLOPT_CONNECT_TO, upstream->connect_to) ||
        curl_easy_setopt(easy, CURLOPT_PROXY, upstream->proxy) ||
        curl_easy_setopt(easy, CURLOPT_NOPROXY, upstream->no_proxy) ||
        curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) ||
        !configure_roots(upstream, easy))
        return err_set(err, ERR_INTERNAL, "chit needs libcurl 7.80 or later, with TLS",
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
    if (code == CURLE_ABORTED_BY_CALLBACK && distrusted.easy == easy)
        *err = distrusted.err;
    else if (proxy_status >= 300)
        err_set(err, ERR_UPSTREAM, failure_hint(CURLE_PROXY), "the proxy answered %ld",
                proxy_status);
    else if (code == CURLE_COULDNT_CONNECT && number)
        err_set(err, ERR_UPSTREAM, failure_hint(code), "cannot connect: %s",
                strerror_r((int)number, cause, sizeof cause));
    else
        err_set(err, ERR_UPSTREAM, failure_hint(code), "%s", curl_easy_strerror(code));
    distrusted.easy = NULL;
    if (curl_easy_getinfo(easy, CURLINFO_EFFECTIVE_URL, &url) || !url_authority(url, &peer))
        return err_prefix(err, "the upstream");
    return err_prefix(err, "%s:%u", peer.host, peer.port);
}

bool upstream_maps(const struct upstream *upstream, const char *origin)
{
    struct authority peer;
    struct mapping mapping;

    if (!url_authority(origin, &peer))
        return false;
    /* As in libcurl, the first entry that matches decides. */
    for (const struct curl_slist *entry = upstream->connect_to; entry; entry = entry->next)
        if (mapping_parse(entry->data, &mapping) &&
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
