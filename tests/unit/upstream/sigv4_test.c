#include "broker/upstream/sigv4.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define EMPTY_HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct example {
    const char *service, *path, *query;
    struct sigv4_header extra[2];
    const char *signature;
};

static bool sign(const struct example *example, struct buf *out, struct err *err)
{
    const struct sigv4_header headers[] = {{"X-Amz-Date", "20150830T123600Z"},
                                           {"Host", "example.amazonaws.com"},
                                           example->extra[0],
                                           example->extra[1]};
    const struct sigv4_request request = {
        .method = "GET",
        .path = example->path,
        .query = example->query,
        .headers = headers,
        .header_count = 2 + (example->extra[0].name != NULL) + (example->extra[1].name != NULL),
        .payload_hash = EMPTY_HASH,
        .time = "20150830T123600Z",
        .region = "us-east-1",
        .service = example->service,
        .key_id = "AKIDEXAMPLE",
        .secret_key = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
    };

    return sigv4_sign(&request, out, err);
}

static void matches_the_published_example(void **state)
{
    AUTO(buf) out = {0};
    struct err err;

    (void)state;
    assert_true(sign(&(struct example){"service", "/"}, &out, &err));
    assert_string_equal(out.data,
                        "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/"
                        "aws4_request, SignedHeaders=host;x-amz-date, Signature="
                        "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31");
}

/* botocore computed these signatures. */
static void matches_botocore(void **state)
{
    static const struct example examples[] = {
        {"s3",
         "/a//b/../c%20%2B%C3%A9/",
         "",
         {{0}},
         "02ab80834378a4c521b420778245c75707718cdb3b83c99db0371e11bbad4286"},
        {"lambda",
         "/a//b/./../arn%3Ax%2Fy/",
         "",
         {{0}},
         "ea087e4a3307050fb224f72ca8ac6747bdcdf7012316f1662ed3ac71a4d3d60e"},
        {"lambda",
         "/a/..",
         "",
         {{0}},
         "8c416b796946664cdbc404f4c8668a9c46fce92c65b8d0a38a48792d7077b3e9"},
        {"s3",
         "/b",
         "uploads&prefix=a%2Fb&a-b=1&a=2&a=1&A=3",
         {{0}},
         "2ef27b253893eb42329c204a127e8b11c2f84f297cf9bb0b3be70a2a16486006"},
        {"s3",
         "/",
         "",
         {{"X-Amz-Meta-A", "  one   two "}, {"x-amz-meta-a-b", ""}},
         "2a0ae0f6b0616cb1b55be614549e54944488b48de7ffa17cdd02cf3304d005bc"},
        {"s3",
         "/",
         "",
         {{"X-Amz-Meta-A", "z"}, {"X-Amz-Meta-A", "a"}},
         "adaf5ed2481bdafd8af8e3399225cbfef96878d95887b0bf74f557b052b5b9a4"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(examples); i++) {
        AUTO(buf) out = {0};
        struct err err;

        assert_true(sign(&examples[i], &out, &err));
        assert_string_equal(strrchr(out.data, '=') + 1, examples[i].signature);
    }
}

static void spelling_of_the_query_does_not_matter(void **state)
{
    AUTO(buf) plain = {0};
    AUTO(buf) odd = {0};
    struct err err;

    (void)state;
    assert_true(sign(&(struct example){"s3", "/", "a=x%20y%2F&b="}, &plain, &err));
    assert_true(sign(&(struct example){"s3", "/", "b&&%61=x+y/"}, &odd, &err));
    assert_string_equal(plain.data, odd.data);
}

static void refuses_a_bad_or_endless_query(void **state)
{
    AUTO(buf) query = {0};
    AUTO(buf) out = {0};
    struct err err;

    (void)state;
    assert_false(sign(&(struct example){"s3", "/", "a=%zz"}, &out, &err));
    assert_int_equal(err.code, ERR_MALFORMED);
    for (int i = 0; i < SIGV4_PARAMS_MAX; i++)
        buf_add_text(&query, "a&");
    assert_true(sign(&(struct example){"s3", "/", query.data}, &out, &err));
    buf_add_text(&query, "a");
    assert_false(sign(&(struct example){"s3", "/", query.data}, &out, &err));
    assert_int_equal(err.code, ERR_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_published_example),
        cmocka_unit_test(matches_botocore),
        cmocka_unit_test(spelling_of_the_query_does_not_matter),
        cmocka_unit_test(refuses_a_bad_or_endless_query),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
