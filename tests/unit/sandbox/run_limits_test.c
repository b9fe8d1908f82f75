#include "broker/sandbox/run_limits.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void cpus_are_read_in_thousandths(UNUSED void **state)
{
    static const struct {
        const char *text;
        int64_t thousandths; /* -1 if it is refused */
    } rows[] = {
        {"none", 0},
        {"2", 2000},
        {"1.5", 1500},
        {".5", 500},
        {"0.01", 10},
        {"0.3333", 333},
        {"", -1},
        {"0", -1},
        {"0.009", -1},
        {"1.", -1},
        {"-1", -1},
        {"1e3", -1},
        {"1,5", -1},
        {"1.5.", -1},
        {"4096", 4096000},
        {"4096.1", -1},
        {"99999999999999999999", -1},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        int64_t read = -1;

        if (cpus_parse(rows[i].text, &read, IGNORE_ERR) != (rows[i].thousandths >= 0) ||
            read != rows[i].thousandths)
            fail_msg("'%s' gave %lld", rows[i].text, (long long)read);
    }
}

static void a_group_is_found_in_each_layout(UNUSED void **state)
{
    static const char mounts[] =
        "1 0 0:1 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "2 0 0:2 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "3 0 0:3 /docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "4 0 0:4 / /sys/fs/cgroup/unified rw - cgroup2 none rw,nsdelegate\n";
    static const char *const rows[][3] = {
        {"3:cpuset:/a\n2:cpu,cpuacct:/b\n", "cpu", "/sys/fs/cgroup/cpu,cpuacct/b"},
        {"4:memory:/docker/1/job\n", "memory", "/sys/fs/cgroup/memory/job"},
        {"4:memory:/docker/12\n", "memory", "(none)"},
        {"5:pids:/\n", "pids", "(none)"},
        {"1:name=systemd:/a\n0::/b:c.scope\n", NULL, "/sys/fs/cgroup/unified/b:c.scope"},
        {"0::/\n", NULL, "/sys/fs/cgroup/unified"},
        {"0::/../outside\n", NULL, "(none)"},
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *found = cgroup_directory(rows[i][0], mounts, rows[i][1]);

        assert_string_equal(found ?: "(none)", rows[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cpus_are_read_in_thousandths),
        cmocka_unit_test(a_group_is_found_in_each_layout),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
