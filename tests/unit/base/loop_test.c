#include "base/list.h"
#include "base/loop.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { TIMERS = 300, STEPS = 20000, NEVER = -1 };

static struct timer timers[TIMERS];
static int64_t due[TIMERS], last_fired;

static void fire(struct timer *timer)
{
    int64_t *when = &due[timer - timers];

    assert_int_not_equal(*when, NEVER);
    assert_true(*when >= last_fired);
    last_fired = *when;
    *when = NEVER;
}

static int64_t earliest_due(void)
{
    int64_t earliest = INT64_MAX;

    for (size_t i = 0; i < TIMERS; i++)
        if (due[i] != NEVER && due[i] < earliest)
            earliest = due[i];
    return earliest;
}

static void timers_agree_with_a_plain_array(void **state)
{
    unsigned seed = 7;
    int64_t now = 0;

    (void)state;
    for (size_t i = 0; i < TIMERS; i++)
        due[i] = NEVER;
    for (int step = 0; step < STEPS; step++) {
        size_t i = (size_t)rand_r(&seed) % TIMERS;
        int64_t when = now + 1 + rand_r(&seed) % 500;

        if (step % 4 == 0) {
            timer_stop(&timers[i]);
            due[i] = NEVER;
        } else {
            timer_at(&timers[i], when, fire);
            due[i] = due[i] == NEVER || when < due[i] ? when : due[i];
        }
        now += rand_r(&seed) % 3;
        int64_t next = timers_run(now);
        assert_int_equal(next, earliest_due());
        assert_true(next > now);
    }
    assert_true(last_fired > 0);
}

static struct list queue;
static struct waiter waiters[3];
static int wakes[3];

/* The first waits again and cancels the last. */
static void wake(struct waiter *waiter, const struct err *failure)
{
    assert_null(failure);
    if (wakes[waiter - waiters]++ == 0 && waiter == &waiters[0]) {
        waiter_add(&queue, waiter, wake);
        list_remove(&waiters[2].node);
    }
}

static void a_waiter_may_wait_again_or_cancel_another(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(waiters); i++)
        waiter_add(&queue, &waiters[i], wake);
    waiters_wake(&queue, NULL);
    assert_memory_equal(wakes, ((int[]){1, 1, 0}), sizeof wakes);
    assert_int_equal(list_length(&queue), 1);
    waiters_wake(&queue, NULL);
    assert_memory_equal(wakes, ((int[]){2, 1, 0}), sizeof wakes);
    assert_false(list_linked(&queue));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_agree_with_a_plain_array),
        cmocka_unit_test(a_waiter_may_wait_again_or_cancel_another),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
