#include "broker/sandbox/host_facts.h"

#include "base/file.h"
#include "base/text.h"
#include "broker/settings/installed.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROC_FILE_MAX = 64 << 10 };

/* Without the white space at its ends, from malloc; NULL if it cannot be read. */
static char *read_text(const char *path)
{
    AUTO(buf) bytes = {0};

    if (!file_read(path, PROC_FILE_MAX, &bytes, IGNORE_ERR))
        return NULL;
    struct reader text = reader_trim(reader_of_text(buf_text(&bytes)));
    return xstrndup((const char *)text.at, text.left);
}

static bool file_says(const char *path, const char *expected)
{
    AUTO_FREE char *text = read_text(path);

    return text_equal(text, expected);
}

/* Misses a chroot into a mount point. */
static bool root_is_no_mount(void)
{
    struct statx root;

    return statx(AT_FDCWD, "/", 0, 0, &root) == 0 &&
           (root.stx_attributes_mask & ~root.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

struct host_facts host_facts_read(void)
{
    struct host_facts facts = {
        .lacks_user_namespaces =
            access("/proc/self/ns", F_OK) == 0 && access("/proc/self/ns/user", F_OK) != 0,
        .allows_none = file_says("/proc/sys/user/max_user_namespaces", "0"),
        .only_for_root = file_says("/proc/sys/kernel/unprivileged_userns_clone", "0"),
        .apparmor_restricts =
            file_says("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"),
        .is_root = geteuid() == 0,
        .user_unmapped = file_says("/proc/self/uid_map", ""),
        .in_chroot = root_is_no_mount(),
        .has_seccomp_filter = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER,
        .apparmor_label = read_text("/proc/self/attr/apparmor/current"),
        .program = realpath("/proc/self/exe", NULL),
    };

    (void)!settings_find_data("apparmor/chit", &facts.apparmor_profile, IGNORE_ERR);
    return facts;
}

void host_facts_drop(struct host_facts *facts)
{
    free(MOVE(facts->apparmor_label));
    free(MOVE(facts->program));
    free(MOVE(facts->apparmor_profile));
}
