#include "broker/sandbox/bwrap.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* bubblewrap's own words. */
#define NOT_MADE                                                                                   \
    "bwrap: No permissions to create a new namespace, likely because the kernel does not allow "   \
    "non-privileged user namespaces."
#define NOT_MADE_OLD "bwrap: No permissions to creating new namespace, likely because"
#define NO_SUPPORT                                                                                 \
    "bwrap: Creating new namespace failed, likely because the kernel does not support user "       \
    "namespaces."
#define NO_SPACE                                                                                   \
    "bwrap: Creating new namespace failed: nesting depth or /proc/sys/user/max_*_namespaces "      \
    "exceeded (ENOSPC)"
#define NO_MAP "bwrap: setting up uid map: Permission denied"
#define NO_LOOPBACK "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
#define NO_MOUNT "bwrap: Failed to make / slave: Permission denied"
#define NO_PROC "bwrap: Can't mount proc on /newroot/proc: Operation not permitted"

#define UBUNTU .apparmor_restricts = true, .apparmor_profile = "/opt/c/share/chit/apparmor/chit"
#define INSTALL_PROFILE                                                                            \
    "sed 's|/usr/bin/chit|/opt/c/bin/chit|' '/opt/c/share/chit/apparmor/chit' | sudo tee "         \
    "/etc/apparmor.d/chit && sudo apparmor_parser -r /etc/apparmor.d/chit"

static void each_refusal_gets_its_own_fix(void **state)
{
    static const struct {
        const char *name, *said;
        struct host_facts host;
        const char *fix;
    } rows[] = {
        {"no support", NO_SUPPORT, {.lacks_user_namespaces = true}, "CONFIG_USER_NS"},
        {"switched off", NO_SPACE, {UBUNTU, .allows_none = true}, "max_user_namespaces=16384"},
        {"used up", NO_SPACE, {UBUNTU}, "user.max_*_namespaces"},
        {"root only", NOT_MADE, {UBUNTU, .only_for_root = true}, "userns_clone=1"},
        {"root only, old words", NOT_MADE_OLD, {.only_for_root = true}, "userns_clone=1"},
        {"root only, as root", NOT_MADE, {.only_for_root = true, .is_root = true}, "dmesg"},
        {"unmapped", NOT_MADE, {.user_unmapped = true}, "--map-current-user"},
        {"chroot", NOT_MADE, {.in_chroot = true, .has_seccomp_filter = true}, "pivot_root"},
        {"Docker on Ubuntu", NOT_MADE, {UBUNTU, .has_seccomp_filter = true}, "seccomp"},
        {"Docker's profile",
         NO_MOUNT,
         {UBUNTU, .apparmor_label = "docker-default (enforce)"},
         "profile docker-default"},
        {"covered /proc", NO_PROC, {UBUNTU}, "systempaths=unconfined"},
        {"Ubuntu", NO_MAP, {UBUNTU, .program = "/opt/c/bin/chit"}, INSTALL_PROFILE},
        {"Ubuntu, at loopback",
         NO_LOOPBACK,
         {UBUNTU, .program = "/opt/c/bin/chit", .apparmor_label = "unconfined",
          .has_seccomp_filter = true},
         INSTALL_PROFILE},
        {"Ubuntu 23.10", NOT_MADE, {UBUNTU, .program = "/opt/c/bin/chit"}, INSTALL_PROFILE},
        {"a path that a shell would read", NO_MAP, {UBUNTU, .program = "/it's/chit"}, "copy share"},
        {"no profile", NO_MAP, {.apparmor_restricts = true, .program = "/chit"}, "copy share"},
        {"profile in force", NO_MAP, {UBUNTU, .apparmor_label = "chit (unconfined)"}, "dmesg"},
        {"Ubuntu, as root", NO_MAP, {UBUNTU, .is_root = true}, "dmesg"},
        {"no refusal", "bwrap: Unknown option --as-pid-1", {UBUNTU}, "install it again"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct err err = {0};

        bwrap_diagnose(rows[i].said, &rows[i].host, &err);
        if (!strstr(err.hint, rows[i].fix))
            fail_msg("%s: %s", rows[i].name, err.hint);
    }
}

static void a_command_is_never_cut_short(void **state)
{
    char program[400] = "";
    struct err err = {0};

    (void)state;
    for (size_t len = 1; len < sizeof program; len++) {
        program[len - 1] = 'a';
        bwrap_diagnose(NO_MAP, &(struct host_facts){UBUNTU, .program = program}, &err);
        assert_string_equal(strstr(err.hint, "sudo apparmor_parser") ?: "",
                            "sudo apparmor_parser -r /etc/apparmor.d/chit");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_gets_its_own_fix),
        cmocka_unit_test(a_command_is_never_cut_short),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
