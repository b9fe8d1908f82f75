#include "broker/record/fold.h"

#include "base/text.h"
#include "broker/record/lease_id.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static bool follow(struct fold *fold, struct subject *subject, const struct fields *terms)
{
    (void)fold, (void)subject, (void)terms;
    return true;
}

#define FOLD_ALL                                                                                   \
    {                                                                                              \
        .follows = {[0 ... SUBJECT_TYPES - 1] = true}, .begin = follow                             \
    }

/* `members` is JSON with ' for ". */
static void add(struct fold *fold, const char *event, const char *members)
{
    AUTO_FREE char *line = text_format(
        "{'v':1,'seq':9,'prev':'%064d','time':'2030-01-01T10:00:00.000Z','event':'%s',%s}", 0,
        event, members);

    for (char *quote; (quote = strchr(line, '\''));)
        *quote = '"';
    AUTO(record) record = record_of_line(reader_of_text(line));
    assert_non_null(record_json(&record));
    fold_add(fold, &record);
}

static void a_lease_counts_and_ends_with_its_task(void **state)
{
    AUTO(fold) fold = FOLD_ALL;

    (void)state;
    add(&fold, "issue", "'task':'t-1','lease':'l-1','template':'git','params':{'repo':'a/b'}");
    const struct subject *lease = fold.about[SUBJECT_LEASE];
    add(&fold, "use", "'task':'t-1','lease':'l-1','approver':'ann'");
    add(&fold, "use", "'task':'t-1','lease':'l-1','approver':'bob'");
    add(&fold, "deny", "'task':'t-1','lease':'l-1','count':3");
    add(&fold, "deny", "'task':'t-1','lease':'l-1','peer_uid':7");
    add(&fold, "task.end", "'task':'t-1','reason':'done'");
    assert_string_equal(lease->scope, "git:repo=a/b");
    assert_string_equal(lease->approver, "ann, bob");
    assert_int_equal(lease->counts.uses, 2);
    assert_int_equal(lease->counts.refusals, 3);
    assert_int_equal(lease->ended_by, EVENT_TASK_END);
    assert_null(fold_find(&fold, SUBJECT_LEASE, "l-1"));
}

static void a_direct_lease_stays_open_until_its_credential_ends(void **state)
{
    AUTO(fold) fold = FOLD_ALL;

    (void)state;
    add(&fold, "issue", "'task':'t-1','lease':'l-1','delivery':'direct'");
    const struct subject *lease = fold.about[SUBJECT_LEASE];
    add(&fold, "credential.mint", "'lease':'l-1','credential':'c','usable_until':'2031'");
    add(&fold, "broker.restore", "'uid':0");
    assert_true(lease->is_over && lease->is_open);
    add(&fold, "credential.expire", "'lease':'l-1','credential':'c'");
    assert_false(lease->is_open);
    assert_string_equal(lease->usable_until, "2031");
}

static void only_lease_ids_have_a_number(void **state)
{
    static const char *const wrong[] = {
        NULL, "", "l-", "12", "l-1x", "l--1", "l-99999999999999999"};

    (void)state;
    assert_int_equal(lease_id_parse(lease_id_format(12).text), 12);
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_int_equal(lease_id_parse(wrong[i]), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lease_counts_and_ends_with_its_task),
        cmocka_unit_test(a_direct_lease_stays_open_until_its_credential_ends),
        cmocka_unit_test(only_lease_ids_have_a_number),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
