#include "tests/unit/gateway/support.h"

#include "broker/gateway/http/follow.h"
#include "broker/gateway/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

/* Nothing here opens a socket: the guard is a function of the address alone. */
static bool is_public(const char *text)
{
    struct sockaddr_in four = {.sin_family = AF_INET};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6};

    if (inet_pton(AF_INET, text, &four.sin_addr) == 1)
        return address_is_public((struct sockaddr *)&four);
    assert_int_equal(inet_pton(AF_INET6, text, &six.sin6_addr), 1);
    return address_is_public((struct sockaddr *)&six);
}

static void only_public_addresses_pass(void **state)
{
    static const char *const closed[] = {"0.0.0.0",
                                         "10.255.255.255",
                                         "100.64.0.1",
                                         "100.127.255.255",
                                         "127.0.0.1",
                                         "169.254.0.1",
                                         "172.16.0.0",
                                         "172.31.255.255",
                                         "192.0.0.1",
                                         "192.168.1.1",
                                         "198.19.0.1",
                                         "224.0.0.1",
                                         "255.255.255.255",
                                         "::",
                                         "::1",
                                         "::10.0.0.1",
                                         "::ffff:10.0.0.1",
                                         "fc00::1",
                                         "fd00::1",
                                         "fe80::1",
                                         "ff02::1",
                                         "64:ff9b::a00:1",
                                         "64:ff9b:1::1",
                                         "2002:a00:1::",
                                         "2001:0:1::"};
    static const char *const open[] = {
        "9.255.255.255",   "100.63.255.255",     "100.128.0.0", "172.15.255.255",    "172.32.0.0",
        "223.255.255.255", "::ffff:203.0.113.1", "2001:db8::1", "64:ff9b::cb00:7101"};

    (void)state;
    for (size_t i = 0; i < COUNT(closed); i++)
        if (is_public(closed[i]))
            fail_msg("%s passed", closed[i]);
    for (size_t i = 0; i < COUNT(open); i++)
        if (!is_public(open[i]))
            fail_msg("%s was refused", open[i]);
    assert_false(address_is_public(&(struct sockaddr){.sa_family = AF_UNIX}));
}

static bool name(const char *url, const char *lease, int64_t now)
{
    static const char *origins[] = {"https://forge.test"};
    struct permit permit = {.lease = lease, .grant = "g-1", .follow = {origins, 1}};

    return follow_open(&(struct follow_source){&permit, "https://forge.test/a/b?q", now}, "GET",
                       &(struct named_url){url}, NULL);
}

static const struct followed_url *find(const char *method, const char *target, int64_t now)
{
    AUTO(client_request) request = {0};
    struct err err;

    assert_true(gated(method, target, "", &request, &err));
    struct followed_url *url = follow_find(&request, now);
    follow_release(url); /* the table still has it */
    return url;
}

static void a_url_is_open_briefly_and_for_one_method(void **state)
{
    (void)state;
    assert_false(name("https://other.test/x", "l-1", 0));
    assert_false(name("http://forge.test/x", "l-1", 0));
    assert_false(name("https://forge.test@other.test/x", "l-1", 0));
    assert_true(name("../%7ec?d=%2F#part", "l-1", 0));
    assert_true(name("https://FORGE.test:443/e", "l-2", 1));

    assert_string_equal(find("GET", "/~c?d=/", 1)->query, "d=%2F");
    assert_null(find("PUT", "/~c?d=/", 1));
    assert_null(find("GET", "/~c", 1));
    assert_null(find("GET", "/~c?d=/", FOLLOW_LIFE));
    follow_forget("l-1", NULL);
    assert_non_null(find("GET", "/e", FOLLOW_LIFE));
    follow_forget(NULL, "g-1");
    assert_false(follow_expire(0));
}

static void the_oldest_urls_make_room(void **state)
{
    char url[32];

    (void)state;
    for (int i = 0; i <= FOLLOW_URLS_MAX; i++) {
        (void)snprintf(url, sizeof url, "/%d", i);
        assert_true(name(url, "l-1", 0));
    }
    assert_null(find("GET", "/0", 0));
    assert_non_null(find("GET", "/1", 0));
    assert_false(follow_expire(FOLLOW_LIFE));
}

/* A task's row may hold what an older build wrote. */
static void saved_urls_keep_their_form(void **state)
{
    static const char row[] =
        "[{\"grant\": \"g-1\", \"lease\": \"l-1\", \"until\": 9, \"method\": "
        "\"PUT\","
        "\"origin\": \"https://forge.test\", \"path\": \"/o\", \"query\": \"a=%2F\","
        "\"headers\": {\"Authorization\": \"one\"}, \"bytes\": 300,"
        "\"verify\": {\"href\": \"/v\", \"header\": {\"Authorization\": \"two\"}}}]";
    json_auto_t *entries = json_loads(row, 0, NULL);
    AUTO(buf) text = {0};

    (void)state;
    follow_restore(row);
    assert_string_equal(find("PUT", "/o?a=/", 8)->next.href, "/v");
    follow_save(&text);
    json_auto_t *saved = json_loads(text.data, 0, NULL);
    json_object_del(json_array_get(entries, 0), "bytes");
    assert_true(json_equal(saved, entries));
    assert_false(follow_expire(9));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_public_addresses_pass),
        cmocka_unit_test(a_url_is_open_briefly_and_for_one_method),
        cmocka_unit_test(the_oldest_urls_make_room),
        cmocka_unit_test(saved_urls_keep_their_form),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
