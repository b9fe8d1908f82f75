/* Changes a small chain, which has a key rotation and a restore, at every byte in turn. */
#include "broker/audit/verifier.h"

#include "base/file.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static void load_chain(struct buf *chain)
{
    struct err err;

    assert_true(file_read("tests/fuzz/audit/verifier_seeds/rotated.jsonl", 1 << 20, chain, &err));
}

static struct finding verify_text(const struct buf *chain)
{
    struct reader in = reader_of(chain->data, chain->len), line;
    struct trust trust = {0};
    AUTO(verifier) *verifier = verifier_new((struct verifier_terms){&trust});

    while (reader_field(&in, '\n', &line)) {
        AUTO(record) record = record_of_line(line);
        verifier_add(verifier, &record);
    }
    return verifier_finish(verifier, true);
}

static void any_changed_byte_is_blamed_on_its_record(void **state)
{
    AUTO(buf) chain = {0};
    int64_t seq = 1;

    (void)state;
    load_chain(&chain);
    const struct finding whole = verify_text(&chain);
    assert_int_equal(whole.damage, DAMAGE_NONE);
    for (size_t at = 0; at < chain.len; at++) {
        chain.data[at] ^= 1;
        struct finding found = verify_text(&chain);
        chain.data[at] ^= 1;
        /* Nothing follows the last record, so a change there may look like another kind. */
        if (!found.damage || (seq < whole.last && chain.data[at] != '\n' &&
                              (found.damage != DAMAGE_EDITED || found.seq != seq)))
            fail_msg("byte %zu of record %d: damage %d at %d", at, (int)seq, found.damage,
                     (int)found.seq);
        seq += chain.data[at] == '\n';
    }
}

static void the_last_checkpoint_carries_nothing_unsigned(void **state)
{
    static const char *const endings[] = {",\"note\":\"approved\"}", " }", "} "};

    (void)state;
    for (size_t i = 0; i < COUNT(endings); i++) {
        AUTO(buf) chain = {0};

        load_chain(&chain);
        buf_truncate(&chain, chain.len - strlen("}\n"));
        buf_add_text(&chain, endings[i]);
        assert_int_equal(verify_text(&chain).damage, DAMAGE_EDITED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_changed_byte_is_blamed_on_its_record),
        cmocka_unit_test(the_last_checkpoint_carries_nothing_unsigned),
    };

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
