#include "broker/upstream/request.h"

#include "base/text.h"
#include "tests/unit/upstream/server.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define EMPTY_OK "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

static struct identity root, leaf;

static int set_up(void **state)
{
    (void)state;
    root = identity_make((struct profile){"root", .ca = true}, NULL);
    leaf = identity_make((struct profile){"api.test"}, &root);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    identity_drop(&root);
    identity_drop(&leaf);
    return 0;
}

/* Every host maps to the server. */
static struct upstream *reach(const struct server *server, const struct identity *trusted)
{
    struct upstream *upstream = NULL;
    AUTO(buf) pem = {0};
    struct err err;

    if (trusted)
        identity_add_pem(&pem, trusted);
    json_auto_t *settings = json_pack("{s:s*, s:[o]}", "ca_pem", pem.data, "connect_to",
                                      json_sprintf("::127.0.0.1:%u", server->port));
    assert_true(upstream_open(settings, &upstream, &err));
    return upstream;
}

static void only_a_valid_chain_is_sent_anything(void **state)
{
    AUTO(identity) middle = identity_make((struct profile){"middle", .ca = true}, &root);
    AUTO(identity) not_a_ca = identity_make((struct profile){"plain.test"}, &root);
    AUTO(identity) namesake = identity_make((struct profile){"root", .ca = true}, NULL);
    const struct {
        const char *name;
        struct profile profile;
        const struct identity *issuer, *shown, *trusted;
        bool ok;
    } rows[] = {
        {"valid", {"api.test"}, &root, NULL, &root, true},
        {"through an intermediate", {"api.test"}, &middle, &middle, &root, true},
        {"intermediate not sent", {"api.test"}, &middle, NULL, &root, false},
        {"only the system's roots", {"api.test"}, &root, &root, NULL, false},
        {"another host", {"other.test"}, &root, NULL, &root, false},
        {"expired", {"api.test", .expired = true}, &root, NULL, &root, false},
        {"for clients", {"api.test", .client_only = true}, &root, NULL, &root, false},
        {"signed by itself", {"api.test"}, NULL, NULL, &root, false},
        {"signed by a leaf", {"api.test"}, &not_a_ca, &not_a_ca, &root, false},
        {"the root's name with another key", {"api.test"}, &namesake, &namesake, &root, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(identity) shown = identity_make(rows[i].profile, rows[i].issuer);
        AUTO(server) server = {.reply = EMPTY_OK};
        AUTO(response) response = {0};
        struct err err;

        server_start(&server, &shown, rows[i].shown);
        AUTO(upstream) *upstream = reach(&server, rows[i].trusted);
        bool ok =
            request_send(upstream, &(struct request){"GET", "https://api.test/"}, &response, &err);
        if (ok != rows[i].ok || response.sent != ok || server.requests != ok)
            fail_msg("%s: %s", rows[i].name, ok ? "passed" : err.message);
        if (!ok && !strstr(err.message, "certificate") && !strstr(err.hint, "certificate"))
            fail_msg("%s: %s", rows[i].name, err.message);
    }
}

/* As a gateway does: one handle, whose connections stay open. */
static void a_refused_connection_stays_refused_and_a_pass_is_for_one_host(void **state)
{
    static const char *const urls[] = {"https://api.test/", "https://api.test/"};
    AUTO(server) server = {.reply =
                               "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"};
    AUTO(identity) unrelated = identity_make((struct profile){"unrelated", .ca = true}, NULL);
    struct err err;

    (void)state;
    server_start(&server, &leaf, NULL);
    for (int trusted = 0; trusted <= 1; trusted++) {
        AUTO(upstream) *upstream = reach(&server, trusted ? &root : &unrelated);
        CURL *easy = curl_easy_init();

        assert_true(upstream_configure(upstream, easy, &err));
        for (size_t i = 0; i < COUNT(urls); i++) {
            assert_int_equal(curl_easy_setopt(easy, CURLOPT_URL, urls[i]), CURLE_OK);
            assert_int_equal(curl_easy_perform(easy) == CURLE_OK, trusted);
        }
        assert_int_equal(curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L), CURLE_OK);
        assert_int_equal(
            curl_easy_setopt(easy, CURLOPT_URL, trusted ? "https://other.test/" : urls[0]),
            CURLE_OK);
        assert_int_not_equal(curl_easy_perform(easy), CURLE_OK);
        curl_easy_cleanup(easy);
        assert_int_equal(server.requests, trusted ? COUNT(urls) : 0);
    }
}

static void retry_after_is_read_in_both_forms(void **state)
{
    static const struct {
        const char *header;
        int64_t ms;
    } rows[] = {
        {"Retry-After: 7", 7000},
        {"retry-after:  Tue, 01 Jan 2030 10:01:30 GMT", 90000},
        {"Retry-After: Tue, 01 Jan 2030 09:00:00 GMT", 0},
        {"Retry-After: 999999", RETRY_AFTER_MAX_MS},
        {"Retry-After: -1", 0},
        {"X-Other: 7", 0},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *reply =
            text_format("HTTP/1.1 429 Wait\r\nDate: Tue, 01 Jan 2030 10:00:00 GMT\r\n"
                        "%s\r\nContent-Length: 2\r\n\r\nno",
                        rows[i].header);
        AUTO(server) server = {.reply = reply};
        AUTO(response) response = {0};
        struct err err;

        server_start(&server, &leaf, NULL);
        AUTO(upstream) *upstream = reach(&server, &root);
        assert_true(request_send(upstream, &(struct request){"POST", "https://api.test/"},
                                 &response, &err));
        assert_int_equal(response.status, 429);
        assert_string_equal(response.body.data, "no");
        assert_int_equal(response.retry_after, rows[i].ms);
    }
}

static void a_request_without_an_answer_is_sent_once_and_says_so(void **state)
{
    static const char *const replies[] = {NULL, "",
                                          "HTTP/1.1 201 Made\r\nContent-Length: 9\r\n\r\ncut"};

    (void)state;
    for (size_t i = 0; i < COUNT(replies); i++) {
        struct request request = {"POST", "https://api.test/", .timeout = 100};
        AUTO(server) server = {.reply = replies[i]};
        AUTO(response) response = {0};
        struct err err;

        server_start(&server, &leaf, NULL);
        AUTO(upstream) *upstream = reach(&server, &root);
        /* On a busy machine the time may run out before the request is sent. */
        for (; !response.sent; request.timeout *= 2)
            assert_false(request_send(upstream, &request, &response, &err));
        assert_int_equal(response.status, 0);
        assert_in_range(server.requests, 0, 1);
    }
}

static void a_header_cannot_add_a_line(void **state)
{
    const char *const headers[] = {"X-Key: a\r\nX-Other: b", NULL};
    AUTO(server) server = {.reply = EMPTY_OK};
    AUTO(response) response = {0};
    struct err err;

    (void)state;
    server_start(&server, &leaf, NULL);
    AUTO(upstream) *upstream = reach(&server, &root);
    assert_false(request_send(upstream, &(struct request){"GET", "https://api.test/", headers},
                              &response, &err));
    assert_false(response.sent);
}

static void the_guard_is_lifted_only_where_the_admin_chose_the_address(void **state)
{
    static const struct {
        const char *origin;
        bool maps, proxies;
    } rows[] = {
        {"https://a.test", true, true},          {"http://a.test", false, true},
        {"https://a.test:8443", false, true},    {"https://xa.test", false, true},
        {"https://port.test", false, true},      {"https://v6.test:1", true, true},
        {"https://git.corp.test", false, false}, {"https://second.test", false, false},
        {"https://192.0.2.1", false, false},     {"https://a.test@b.test", false, false},
    };
    json_auto_t *settings =
        json_pack("{s:[s, s, s], s:s, s:s}", "connect_to", "A.test:443:127.0.0.1:1",
                  "port.test:443::8443", "v6.test::[::1]:1", "proxy", "http://proxy.test:3128",
                  "no_proxy", ".corp.test, second.test");
    AUTO(upstream) *upstream = NULL;
    struct err err;

    (void)state;
    assert_true(upstream_open(settings, &upstream, &err));
    for (size_t i = 0; i < COUNT(rows); i++)
        if (upstream_maps(upstream, rows[i].origin) != rows[i].maps ||
            upstream_proxies(upstream, rows[i].origin) != rows[i].proxies)
            fail_msg("%s: wrong answer", rows[i].origin);
}

static void bad_settings_are_refused(void **state)
{
    static const char *const rows[] = {
        "{\"ca_pem\": \"not a certificate\"}",
        "{\"connect_to\": [\"a.test:443:127.0.0.1\"]}",
        "{\"connect_to\": [\"a.test:70000:127.0.0.1:1\"]}",
        "{\"connect_to\": [\"a.test:443::\"]}",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *settings = json_loads(rows[i], 0, NULL);
        struct upstream *upstream = NULL;
        struct err err;

        assert_false(upstream_open(settings, &upstream, &err));
        assert_int_equal(err.code, ERR_MALFORMED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_valid_chain_is_sent_anything),
        cmocka_unit_test(a_refused_connection_stays_refused_and_a_pass_is_for_one_host),
        cmocka_unit_test(retry_after_is_read_in_both_forms),
        cmocka_unit_test(a_request_without_an_answer_is_sent_once_and_says_so),
        cmocka_unit_test(a_header_cannot_add_a_line),
        cmocka_unit_test(the_guard_is_lifted_only_where_the_admin_chose_the_address),
        cmocka_unit_test(bad_settings_are_refused),
    };

    base_init();
    upstream_wipe_freed_memory();
    /* Only the settings may name a proxy. */
    (void)setenv("https_proxy", "http://127.0.0.1:1", 1);
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
