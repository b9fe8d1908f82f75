/* Fails each allocation of a piece of code in turn, and counts what it leaks. A test gets it with
 * `include(${PROJECT_SOURCE_DIR}/tests/support/failing_alloc.cmake)` in its extra.cmake. It sees
 * the allocations of chit's own code and of jansson, on one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Calls `attempt` with its first allocation failing, then its second, and so on, until none fails.
 * `attempt` asserts that it never gets a wrong result, and returns whether it got the right one,
 * which it must in the last round. Nothing may stay allocated. Returns the number of rounds. */
size_t fail_each_allocation(bool (*attempt)(void *context), void *context);
