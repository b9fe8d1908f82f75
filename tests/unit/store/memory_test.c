/* A row that is read short of memory is read rightly or not at all. A task whose row was misread
 * would be ended at a restart. */
#include "tests/support/failing_alloc.h"
#include "tests/unit/store/scratch.h"

/* Longer than the parser's first buffer for a token. */
#define BOOT_ID "00000000-1111-4222-8333-444444444444"

static bool load_task(void *store)
{
    json_auto_t *rows = NULL;
    struct err err;

    if (!vault_load(store, VAULT_TASK, &rows, &err))
        return false;
    assert_string_equal(json_get_string(json_object_get(rows, "t-1"), "boot_id"), BOOT_ID);
    return true;
}

static void a_row_is_never_misread(void **state)
{
    const struct scratch *scratch = *state;
    json_auto_t *row = json_pack("{s:s}", "boot_id", BOOT_ID);
    struct err err;

    OK(store_begin(scratch->store, &err) &&
       vault_put(scratch->store, VAULT_TASK, "t-1", row, &err) &&
       store_commit(scratch->store, &err));
    assert_true(fail_each_allocation(load_task, scratch->store) > 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {SCRATCH_TEST(a_row_is_never_misread)};

    base_init();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
