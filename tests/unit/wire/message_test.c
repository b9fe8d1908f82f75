#include "broker/wire/message.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct action_part refs[] = {{.name = "refs/heads/caf\xC3\xA9", .before = "0", .after = "1"},
                                    {.name = "", .starts_group = true}};
static const char *origins[] = {"https://cdn.test"};

static struct message push(void)
{
    return (struct message){MSG_USE, 7,
                            .use = {.action = {.type = "git",
                                               .origin = "https://forge.test",
                                               .http = {"POST", "/a/git-receive-pack"},
                                               .parts = refs,
                                               .part_count = COUNT(refs)},
                                    .continues = INT64_MAX}};
}

static struct message permit(void)
{
    return (struct message){MSG_ANSWER, 7,
                            .answer = {.allowed = true,
                                       .permit = {.use = 9,
                                                  .lease = "l-1",
                                                  .grant = "g-1",
                                                  .credential = {CREDENTIAL_TOKEN, "secret"},
                                                  .follow = {origins, COUNT(origins)}}}};
}

static void send_and_take(struct message sent, struct message *taken)
{
    AUTO(buf) frame = {0};
    struct err err;

    assert_true(message_put(&frame, &sent, &err));
    struct reader in = reader_of(frame.data, frame.len);
    assert_true(message_take(&in, taken, &err));
    assert_int_equal(in.left, 0);
    assert_int_equal(taken->type, sent.type);
    assert_int_equal(taken->id, sent.id);
}

static void a_message_outlives_its_frame_and_keeps_empty_apart_from_absent(void **state)
{
    AUTO(message) taken = {0};

    (void)state;
    send_and_take(push(), &taken);
    const struct action *action = &taken.use.action;
    assert_int_equal(action->part_count, 2);
    assert_string_equal(action->parts[0].name, refs[0].name);
    assert_string_equal(action->parts[1].name, "");
    assert_null(action->parts[1].before);
    assert_true(action->parts[1].starts_group && !action->parts[0].starts_group);
    assert_null(action->http.query);
    assert_true(taken.use.continues == INT64_MAX);
}

static void zero_refuses_and_keeps_the_address_guard(void **state)
{
    AUTO(message) blank = {0};
    AUTO(message) allowed = {0};

    (void)state;
    send_and_take((struct message){MSG_ANSWER, .answer = {0}}, &blank);
    assert_false(blank.answer.allowed);
    send_and_take(permit(), &allowed);
    assert_string_equal(allowed.answer.permit.credential.token, "secret");
    assert_string_equal(allowed.answer.permit.follow.at[0], origins[0]);
    assert_false(allowed.answer.permit.may_reach_private);
}

static void a_refusal_carries_no_credential(void **state)
{
    struct message refusal = permit();
    AUTO(buf) frame = {0};
    struct err err;

    (void)state;
    refusal.answer.allowed = false;
    assert_true(message_put(&frame, &refusal, &err));
    assert_null(memmem(frame.data, frame.len, "secret", strlen("secret")));
}

static void a_piece_waits_and_a_message_that_is_cut_short_is_refused(void **state)
{
    struct message messages[] = {push(), permit()};

    (void)state;
    for (size_t i = 0; i < COUNT(messages); i++) {
        AUTO(buf) frame = {0};
        struct message taken;
        struct err err;

        assert_true(message_put(&frame, &messages[i], &err));
        for (size_t len = 0; len < frame.len; len++) {
            struct reader in = reader_of(frame.data, len);

            assert_true(message_take(&in, &taken, &err));
            assert_true(!taken.type && in.left == len);
        }
        for (uint32_t len = 0; len < frame.len - sizeof len; len++) {
            struct reader in = reader_of(frame.data, sizeof len + len);

            memcpy(frame.data, &(uint32_t){htonl(len)}, sizeof len);
            assert_false(message_take(&in, &taken, &err));
        }
    }
}

static void nothing_is_written_of_a_message_without_a_valid_form(void **state)
{
    struct message faulty[] = {
        {0},
        {MSG_USE, .use.action.origin = "\xFF"},
        {MSG_RESULT, .result.status = STATUS_MAX + 1},
        {MSG_RESULT, .result.bytes_up = -1},
        {MSG_AGENT_CALL, .agent_call.call = AGENT_CALLS},
        {MSG_ANSWER, .answer = {.allowed = true, .permit.use = 1}},
    };
    AUTO(buf) out = {0};
    struct err err;

    (void)state;
    buf_add_text(&out, "earlier");
    for (size_t i = 0; i < COUNT(faulty); i++) {
        assert_false(message_put(&out, &faulty[i], &err));
        assert_string_equal(out.data, "earlier");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_outlives_its_frame_and_keeps_empty_apart_from_absent),
        cmocka_unit_test(zero_refuses_and_keeps_the_address_guard),
        cmocka_unit_test(a_refusal_carries_no_credential),
        cmocka_unit_test(a_piece_waits_and_a_message_that_is_cut_short_is_refused),
        cmocka_unit_test(nothing_is_written_of_a_message_without_a_valid_form),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
