#include "base/base.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static bool starts_without_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        (void)close(fd);
    base_init();
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) > STDERR_FILENO &&
           write(STDOUT_FILENO, "x", 1) < 0 && write(STDERR_FILENO, "x", 1) == 1;
}

static void a_closed_standard_descriptor_is_never_reused(void **state)
{
    int status = -1;
    pid_t child = fork();

    (void)state;
    if (child == 0)
        _exit(!starts_without_descriptors());
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_closed_standard_descriptor_is_never_reused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
