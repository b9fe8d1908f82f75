#include "broker/providers/provider.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* JSON written with single quotes. */
static json_t *document(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);

    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    return allocated(json_loads(copy, 0, NULL));
}

static void assert_same_text(const json_t *written, const json_t *row)
{
    AUTO(buf) got = {0};
    AUTO(buf) wanted = {0};

    buf_add_json(&got, written);
    buf_add_json(&wanted, row);
    assert_string_equal(got.data, wanted.data);
}

static void a_secret_is_written_as_it_was_read(void **state)
{
    static const char *const rows[] = {
        "{'name':'a','kind':'static','origins':['https://a.test','https://*.b.test'],"
        "'settings':{'header':'x'},'created_at':1,'material':{'token':'t'}}",
        "{'name':'a','kind':'newer','origins':['https://a.test'],'settings':{},'created_at':1,"
        "'material':{'token':'t'},'rotated_at':2,'former':['f'],'later':[1]}",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *row = document(rows[i]);
        AUTO(secret) *secret = secret_read(row);
        AUTO(secret) *copy = secret_copy(secret);

        json_object_set_new(secret->settings, "changed", json_true());
        json_auto_t *written = secret_write(copy);
        assert_same_text(written, row);
    }
}

static void a_mint_is_written_as_it_was_read(void **state)
{
    static const char *const rows[] = {
        "{'credential':{'type':'token','token':'t'},'expires_at':5,'revocable':true,"
        "'handle':{'minted_at':1},'upstream_id':'u'}",
        "{'credential':{'type':'aws','access_key_id':'a','secret_access_key':'s',"
        "'session_token':'t','region':'r'},'expires_at':5,'revocable':false,'upstream_id':'a'}",
        "{'expires_at':0,'revocable':false,'outlives_revoke':true,'later':[1]}",
        "{'expires_at':5,'revoked':true}",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        json_auto_t *row = document(rows[i]);
        AUTO(minted) *minted = minted_read(row);
        json_auto_t *written = minted_write(minted);

        assert_same_text(written, row);
        minted_strip(&minted);
        json_object_del(row, "credential");
        json_object_del(row, "handle");
        json_auto_t *stripped = minted_write(minted);
        assert_same_text(stripped, row);
    }
}

static void an_unknown_kind_gives_nothing(void **state)
{
    AUTO(secret) *secret = secret_new("a", "newer", 1);
    struct err err;

    (void)state;
    assert_int_equal(secret_credential(secret).type, CREDENTIAL_NONE);
    assert_false(secret_check_bound(secret, NULL, &err));
    assert_string_equal(err.message, "unknown secret kind \"newer\"");
    assert_non_null(strstr(err.hint, "the kinds are static, aws, github-app,"));
}

static void powers_follow_the_kind_and_its_settings(void **state)
{
    AUTO(secret) *token = secret_new("a", "static", 1);
    AUTO(secret) *client = secret_new("b", "oauth2", 1);

    (void)state;
    assert_false(secret_describe(token).powers.minted);
    assert_false(secret_describe(client).powers.ends);
    json_object_set_new(client->settings, "revoke_url", json_string("https://a.test"));
    assert_true(secret_describe(client).powers.ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_secret_is_written_as_it_was_read),
        cmocka_unit_test(a_mint_is_written_as_it_was_read),
        cmocka_unit_test(an_unknown_kind_gives_nothing),
        cmocka_unit_test(powers_follow_the_kind_and_its_settings),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
