/* The stream core, between a fake front end, a fake upstream side and a fake link to the keeper.
 * The streams are not HTTP: a request is a line that names an action, and then any bytes. */
#include "tests/unit/gateway/support.h"

#include "base/text.h"
#include "broker/gateway/body/mask_filter.h"

#include <stdlib.h>

#define SECRET "sk-0123456789"

struct open_ask {
    struct message question;
    answer_fn *handler;
    void *arg;
    struct open_ask **slot;
};

struct fake {
    struct stream stream;
    struct upstream_side side;
    bool holds_last; /* its request gets the filter below */
    int wakes, resets, stops;
    bool waits[2]; /* the upstream side, in each direction */
    enum err_code refused_with;
};

/* Keeps back the last byte of a body until the keeper has allowed that. */
struct last_byte {
    struct body_filter filter;
    char byte;
    bool has_byte;
};

static const struct action line_action = {"line"}, last_action = {"last byte"};
static struct list connection;
static struct {
    int64_t last_use;
    struct use_result last;
    int results, unflushed, cancels;
    char error[sizeof(struct err)];
} keeper;

/* These stand in for keeper_link.c, which the linker then leaves out. */
bool keeper_ask(struct message *question, answer_fn *handler, void *arg, struct open_ask **slot,
                struct err *err)
{
    (void)err;
    *slot = NEW(open_ask);
    **slot = (struct open_ask){*question, handler, arg, slot};
    return true;
}

void keeper_cancel(struct open_ask **slot)
{
    keeper.cancels += *slot != NULL;
    free(MOVE(*slot));
}

void keeper_tell(struct message *message)
{
    const struct use_result *result = &message->result;

    if (message->type != MSG_RESULT)
        return;
    keeper.last = *result;
    keeper.results++;
    keeper.unflushed++;
    (void)snprintf(keeper.error, sizeof keeper.error, "%s", result->error ? result->error : "");
}

void keeper_flush_results(void)
{
    keeper.unflushed = 0;
}

static void decide(struct fake *fake, struct answer decision)
{
    AUTO_FREE struct open_ask *ask = MOVE(fake->stream.ask);

    assert_non_null(ask);
    if (ask)
        ask->handler(ask->arg, &(struct message){MSG_ANSWER, .answer = decision});
}

static void allow(struct fake *fake, const char *lease)
{
    decide(fake,
           (struct answer){.allowed = true,
                           .permit = {.use = ++keeper.last_use, .lease = lease, .grant = "g-1"}});
}

static void refuse(struct fake *fake)
{
    decide(fake, (struct answer){.refusal = {ERR_OUT_OF_SCOPE, "no"}});
}

static enum filter_step keep_last(struct body_filter *filter, struct reader *in, struct buf *out,
                                  struct err *err)
{
    struct last_byte *last = OWNER(filter, last_byte, filter);

    (void)err;
    buf_add(out, &last->byte, last->has_byte);
    buf_add(out, in->at, in->left - 1);
    last->byte = (char)in->at[in->left - 1];
    last->has_byte = true;
    in->left = 0;
    return FILTER_OK;
}

static enum filter_step ask_for_last(struct body_filter *filter, struct buf *out, struct err *err)
{
    (void)err;
    filter->action = &last_action;
    if (!filter->allowed)
        return FILTER_HOLDS;
    buf_add_char(out, OWNER(filter, last_byte, filter)->byte);
    return FILTER_OK;
}

static bool resume(struct upstream_side *side, enum direction direction)
{
    struct fake *fake = OWNER(side, fake, side);
    bool waited = fake->waits[direction];

    fake->waits[direction] = false;
    return waited;
}

static void stop(struct upstream_side *side)
{
    OWNER(side, fake, side)->stops++;
}

static enum parse_state read_line(struct stream *stream, struct message *question, struct err *err)
{
    (void)err;
    stream->action = &line_action;
    *question = (struct message){MSG_USE, .use = {line_action}};
    return strchr(buf_text(&stream->up.out), '\n') ? READ_DONE : READ_MORE;
}

static struct unjudged_request describe(struct stream *stream)
{
    (void)stream;
    return (struct unjudged_request){"lines://db.test"};
}

static void answer(struct stream *stream, const struct answer *decision)
{
    OWNER(stream, fake, stream)->refused_with = decision->refusal.code;
}

static bool attach(struct stream *stream, struct err *err)
{
    (void)err;
    mask_add(&stream->mask, SECRET);
    return true;
}

static bool start(struct stream *stream, struct err *err)
{
    static const struct filter_type holder = {.feed = keep_last, .end = ask_for_last};
    struct fake *fake = OWNER(stream, fake, stream);

    (void)err;
    if (fake->holds_last)
        body_add_filter(&stream->up, &NEW(last_byte)->filter, &holder);
    body_add_mask(&stream->down, &stream->mask);
    stream->upstream = &fake->side;
    return true;
}

static void wake(struct stream *stream)
{
    OWNER(stream, fake, stream)->wakes++;
}

static void reset(struct stream *stream, const struct err *reason)
{
    (void)reason;
    OWNER(stream, fake, stream)->resets++;
}

static void fake_drop(struct fake *fake)
{
    stream_close(&fake->stream);
}

static void begin(struct fake *fake, const char *bytes)
{
    static const struct stream_front front = {wake, reset};
    static const struct stream_kind kind = {read_line, describe, answer, attach, start};

    fake->side = (struct upstream_side){resume, stop};
    fake->stream.kind = &kind;
    fake->stream.read_max = 16;
    stream_open(&fake->stream, &connection, &front, NULL);
    stream_begin(&fake->stream);
    stream_write(&fake->stream, reader_of_text(bytes));
}

static void expect_up(struct fake *fake, const char *bytes, enum flow flow)
{
    struct reader ready;

    assert_int_equal(stream_request_read(&fake->stream, &ready), flow);
    assert_true(reader_is(ready, bytes));
    stream_request_consume(&fake->stream, ready.left);
}

static void expect_down(struct fake *fake, const char *bytes, enum flow flow)
{
    struct reader ready;

    assert_int_equal(stream_read(&fake->stream, &ready), flow);
    assert_true(reader_is(ready, bytes));
    stream_consume(&fake->stream, ready.left);
}

static int forget_keeper(void **state)
{
    (void)state;
    memset(&keeper, 0, sizeof keeper);
    return 0;
}

static void a_stream_need_not_be_http(void **state)
{
    AUTO(fake) fake = {0};

    (void)state;
    begin(&fake, "sel");
    assert_int_equal(fake.stream.state, STREAM_READING);
    stream_write(&fake.stream, reader_of_text("ect\n"));
    stream_end(&fake.stream);
    assert_int_equal(fake.stream.state, STREAM_ASKING);
    assert_null(fake.stream.upstream);
    allow(&fake, "l-1");
    expect_up(&fake, "select\n", FLOW_COMPLETE);
    stream_reply_write(&fake.stream, reader_of_text("a " SECRET));
    stream_reply_end(&fake.stream, NULL);
    expect_down(&fake, "a *************", FLOW_COMPLETE);
    assert_int_equal(keeper.results, 1);
    assert_int_equal(keeper.unflushed, 0);
    assert_int_equal(keeper.last.bytes_up, 7);
    assert_int_equal(keeper.last.bytes_down, 15);
    assert_string_equal(keeper.error, "");
}

static void nothing_starts_unless_it_is_allowed(void **state)
{
    AUTO(fake) undecided = {0};
    AUTO(fake) endless = {0};
    AUTO(fake) gone = {0};

    (void)state;
    begin(&undecided, "x\n");
    decide(&undecided, (struct answer){0});
    assert_int_equal(undecided.stream.state, STREAM_ANSWERING);
    assert_null(undecided.stream.upstream);

    begin(&endless, "a line that never ends");
    assert_int_equal(endless.stream.state, STREAM_RECORDING);
    assert_string_equal(endless.stream.ask->question.refused.request.origin, "lines://db.test");
    assert_int_equal(endless.wakes, 0);
    decide(&endless, (struct answer){.allowed = true});
    assert_int_equal(endless.refused_with, ERR_TOO_LARGE);

    begin(&gone, "x\n");
    stream_hang_up(&gone.stream, false);
    assert_int_equal(gone.resets, 1);
    assert_int_equal(keeper.cancels, 1);
    assert_int_equal(keeper.results, 0);
}

static void a_revocation_resets_one_stream_of_a_connection(void **state)
{
    AUTO(fake) kept = {0};
    AUTO(fake) revoked = {0};
    AUTO(fake) waiting = {0};

    (void)state;
    begin(&kept, "a\n");
    begin(&revoked, "b\n");
    begin(&waiting, "c\n");
    assert_int_equal(list_length(&connection), 3);
    allow(&revoked, "l-2");
    allow(&kept, "l-1");
    stream_reply_write(&kept.stream, reader_of_text("one\n"));
    stream_reply_write(&revoked.stream, reader_of_text("two\n"));

    streams_revoke("l-2", NULL);
    assert_int_equal(revoked.resets, 1);
    assert_int_equal(revoked.stops, 1);
    expect_down(&revoked, "", FLOW_BROKEN);
    assert_int_equal(keeper.results, 1);
    assert_string_equal(keeper.error, "cut, because the lease was revoked");
    assert_int_equal(kept.resets + kept.stops + waiting.resets, 0);
    expect_down(&kept, "one\n", FLOW_OPEN);

    allow(&waiting, "l-3");
    streams_revoke(NULL, "g-1");
    assert_int_equal(kept.resets + revoked.resets + waiting.resets, 3);
    assert_int_equal(keeper.results, 3);
}

static void each_direction_makes_its_sender_wait(void **state)
{
    static const char window[WINDOW];
    AUTO(fake) fake = {0};
    struct stream *stream = &fake.stream;
    struct reader ready;

    (void)state;
    begin(&fake, "x\n");
    stream_write(stream, reader_of(window, WINDOW));
    assert_false(stream_has_room(stream));
    allow(&fake, "l-1");
    assert_false(stream_has_room(stream));
    assert_true(body_has_room(&stream->down));

    stream_reply_write(stream, reader_of(window, WINDOW));
    assert_false(body_has_room(&stream->down));
    fake.waits[DIRECTION_DOWN] = true;

    fake.wakes = 0;
    stream_request_read(stream, &ready);
    stream_request_consume(stream, ready.left);
    assert_int_equal(fake.wakes, 1);
    assert_true(stream_request_can_rewind(stream));
    assert_true(stream_has_room(stream));
    assert_false(stream_request_can_rewind(stream));

    stream_read(stream, &ready);
    assert_true(fake.waits[DIRECTION_DOWN]);
    stream_consume(stream, ready.left);
    expect_down(&fake, "", FLOW_OPEN);
    assert_false(fake.waits[DIRECTION_DOWN]);
}

static void a_reply_may_start_before_the_request_ends(void **state)
{
    AUTO(fake) fake = {0};

    (void)state;
    begin(&fake, "echo\n");
    allow(&fake, "l-1");
    expect_up(&fake, "echo\n", FLOW_OPEN);
    for (int i = 0; i < 3; i++) {
        stream_reply_write(&fake.stream, reader_of_text("ping\n"));
        expect_down(&fake, "ping\n", FLOW_OPEN);
        fake.waits[DIRECTION_UP] = true;
        stream_write(&fake.stream, reader_of_text("pong\n"));
        assert_false(fake.waits[DIRECTION_UP]);
        expect_up(&fake, "pong\n", FLOW_OPEN);
    }
    stream_reply_end(&fake.stream, NULL);
    expect_down(&fake, "", FLOW_COMPLETE);
    assert_int_equal(keeper.results, 1);
}

static void hold_the_last_byte(struct fake *fake)
{
    fake->holds_last = true;
    begin(fake, "push\npa");
    allow(fake, "l-1");
    stream_write(&fake->stream, reader_of_text("ck"));
    stream_end(&fake->stream);
    timers_run(0);
    assert_int_equal(fake->stream.state, STREAM_ASKING_AGAIN);
    assert_ptr_equal(fake->stream.ask->question.use.action.type, last_action.type);
    assert_int_equal(fake->stream.ask->question.use.continues, 1);
    expect_up(fake, "push\npac", FLOW_OPEN);
    fake->waits[DIRECTION_UP] = true;
}

static void held_bytes_go_once_a_second_ask_is_allowed(void **state)
{
    AUTO(fake) fake = {0};

    (void)state;
    hold_the_last_byte(&fake);
    allow(&fake, "l-1");
    assert_false(fake.waits[DIRECTION_UP]);
    expect_up(&fake, "k", FLOW_COMPLETE);
    stream_reply_end(&fake.stream, NULL);
    expect_down(&fake, "", FLOW_COMPLETE);
    assert_int_equal(keeper.results, 2); /* one for each use */
    assert_int_equal(keeper.last.use, 2);
}

static void held_bytes_never_go_if_it_is_refused(void **state)
{
    AUTO(fake) fake = {0};

    (void)state;
    hold_the_last_byte(&fake);
    refuse(&fake);
    assert_int_equal(fake.stops, 1);
    assert_int_equal(fake.stream.state, STREAM_ANSWERING);
    assert_int_equal(fake.refused_with, ERR_OUT_OF_SCOPE);
    assert_int_equal(keeper.results, 1);
    assert_int_equal(keeper.last.bytes_up, strlen("push\npac"));
    assert_string_equal(keeper.error, "no");
}

static void nothing_passes_between_two_leases(void **state)
{
    AUTO(fake) fake = {0};

    (void)state;
    begin(&fake, "listen\n");
    allow(&fake, "l-1"); /* with no time left */
    stream_make_open_ended(&fake.stream);
    stream_reply_write(&fake.stream, reader_of_text("news\n"));
    assert_false(stream_has_room(&fake.stream));
    expect_down(&fake, "", FLOW_OPEN);
    timers_run(loop_now());
    decide(&fake,
           (struct answer){.allowed = true, .permit = {.use = 2, "l-2", "g-1", .lease_ms = 9000}});
    expect_down(&fake, "news\n", FLOW_OPEN);
    stream_hang_up(&fake.stream, true);
    assert_int_equal(keeper.results, 2);
    assert_string_equal(keeper.error, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_stream_need_not_be_http, forget_keeper),
        cmocka_unit_test_setup(nothing_starts_unless_it_is_allowed, forget_keeper),
        cmocka_unit_test_setup(a_revocation_resets_one_stream_of_a_connection, forget_keeper),
        cmocka_unit_test_setup(each_direction_makes_its_sender_wait, forget_keeper),
        cmocka_unit_test_setup(a_reply_may_start_before_the_request_ends, forget_keeper),
        cmocka_unit_test_setup(held_bytes_go_once_a_second_ask_is_allowed, forget_keeper),
        cmocka_unit_test_setup(held_bytes_never_go_if_it_is_refused, forget_keeper),
        cmocka_unit_test_setup(nothing_passes_between_two_leases, forget_keeper),
    };
    struct err err;

    base_init();
    return loop_open(&err) ? cmocka_run_group_tests(tests, NULL, NULL) : err_report(&err);
}
