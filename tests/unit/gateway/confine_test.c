/* Each try runs in a child, once free and once confined, on files and a socket made here. */
#include "tests/unit/gateway/support.h"

#include "base/file.h"
#include "broker/gateway/net/confine.h"
#include "broker/gateway/net/resolver.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <netdb.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKED = 0, DENIED = 7, NOT_CONFINED = 8 };

static char directory[] = "/tmp/chit-confine-XXXXXX";
static int listener = -1;

static int set_up(void **state)
{
    struct err err;

    (void)state;
    return !mkdtemp(directory) || chdir(directory) != 0 ||
           !file_create("chit.db", 0600, "x", 1, &err) ||
           !unix_listen("admin.sock", 0600, &listener, &err);
}

static int tear_down(void **state)
{
    struct err err;

    (void)state;
    fd_drop(&listener);
    return !dir_remove(directory, &err);
}

static int outcome(bool (*attempt)(void), bool confined)
{
    pid_t child = fork();
    struct err err;
    int status;

    if (child == 0)
        _exit(confined && !(resolver_open(&err) && confine(&err)) ? NOT_CONFINED
              : attempt()                                         ? WORKED
                                                                  : DENIED);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void assert_denied(bool (*attempt)(void))
{
    assert_int_equal(outcome(attempt, false), WORKED);
    assert_int_equal(outcome(attempt, true), DENIED);
}

static bool read_database(void)
{
    return open("chit.db", O_RDONLY | O_CLOEXEC) >= 0;
}

static bool change_database(void)
{
    return open("chit.db", O_RDWR | O_CLOEXEC) >= 0 || truncate("chit.db", 0) == 0 ||
           unlink("chit.db") == 0;
}

static bool reach_admin_socket(void)
{
    struct err err;
    int fd;

    return unix_connect("admin.sock", &fd, &err);
}

static bool make_datagram_pair(void)
{
    int pair[2];

    return socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0;
}

static bool run_program(void)
{
    return execl("/bin/true", "true", NULL) == 0;
}

static bool find_parent(void)
{
    return kill(getppid(), 0) == 0;
}

static void *look_up(void *found)
{
    struct addrinfo *addresses;

    if (getaddrinfo("localhost", "443", &(struct addrinfo){.ai_family = AF_INET}, &addresses) != 0)
        return NULL;
    const struct sockaddr_in *first = (struct sockaddr_in *)addresses->ai_addr;
    *(bool *)found =
        ntohl(first->sin_addr.s_addr) == INADDR_LOOPBACK && ntohs(first->sin_port) == 443;
    freeaddrinfo(addresses);
    return NULL;
}

/* As libcurl does it, on a thread. */
static bool use_network(void)
{
    bool found = false;
    pthread_t thread;

    return pthread_create(&thread, NULL, look_up, &found) == 0 && pthread_join(thread, NULL) == 0 &&
           found && socket(AF_INET, SOCK_STREAM, 0) >= 0 && socket(AF_INET, SOCK_DGRAM, 0) >= 0;
}

static void the_database_cannot_be_read(void **state)
{
    (void)state;
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 1)
        skip();
    assert_denied(read_database);
}

static void nothing_else_is_within_reach(void **state)
{
    (void)state;
    assert_denied(change_database);
    assert_denied(reach_admin_socket);
    assert_denied(make_datagram_pair);
    assert_denied(run_program);
    assert_denied(find_parent);
}

static void names_still_resolve(void **state)
{
    (void)state;
    assert_int_equal(outcome(use_network, true), WORKED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_database_cannot_be_read),
        cmocka_unit_test(nothing_else_is_within_reach),
        cmocka_unit_test(names_still_resolve),
    };

    base_init();
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
