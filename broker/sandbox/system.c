#include "broker/sandbox/system.h"

#include "base/text.h"
#include "broker/sandbox/path.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

/* Root is given an ordinary id inside. Tools then do not try what needs capabilities, and the
 * kernel lets a subtask map that id again, which it would not do for 0. */
enum { STAND_IN_ID = 1000 };
#define STAND_IN_NAME "agent"

static const char *const PROGRAM_DIRS[] = {"/usr",   "/bin",   "/sbin",  "/lib",
                                           "/lib32", "/lib64", "/libx32"};
/* Left out if they hold something private. */
static const char *const OPTIONAL_DIRS[] = {"/opt", "/nix/store"};

/* /etc is not mounted whole: it holds keys and passwords, and root's sandbox could read them. */
static const char *const ETC_NAMES[] = {
    "alternatives", "bash.bashrc", "crypto-policies", "debian_version", "fonts",      "inputrc",
    "java*",        "ld.so.cache", "ld-musl-*",       "localtime",      "mime.types", "os-release",
    "perl",         "profile",     "protocols",       "python3*",       "services",   "terminfo",
    "timezone",
};
static const char *const ETC_PATHS[] = {
    "/etc/ssl/certs",     "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf",
    "/etc/pki/tls/certs", "/etc/pki/ca-trust",    "/etc/ca-certificates/extracted",
    "/etc/maven/m2.conf", "/etc/maven/logging",
};

/* Root may write to these as their owner, without any capability. bubblewrap covers only some. */
static const char *const KERNEL_SETTINGS[] = {
    "/proc/sys",      "/proc/sysrq-trigger", "/proc/acpi", "/proc/asound",
    "/proc/driver",   "/proc/dynamic_debug", "/proc/fs",   "/proc/mtrr",
    "/proc/pressure", "/proc/scsi"};

static bool add_if_present(struct layout *layout, const char *path, bool optional, struct err *err)
{
    char real[PATH_MAX];

    if (!realpath(path, real))
        return true;
    if (!privacy_check(layout->privacy, real, err))
        return optional ||
               err_hint(err, "every sandbox needs %s, so keep private things outside it", path);
    /* Where /usr is merged, a link is cheaper than a mount. */
    bool linked = !text_equal(real, path) && layout_shows(layout, real);
    layout_add(layout, linked ? MOUNT_LINK : MOUNT_READ, real, path);
    return true;
}

static bool add_all(struct layout *layout, const char *const *paths, size_t count, bool optional,
                    struct err *err)
{
    for (size_t i = 0; i < count; i++)
        if (!add_if_present(layout, paths[i], optional, err))
            return false;
    return true;
}

static bool is_harmless(const char *name)
{
    for (size_t i = 0; i < COUNT(ETC_NAMES); i++)
        if (ETC_NAMES[i][0] == name[0] && fnmatch(ETC_NAMES[i], name, 0) == 0)
            return true;
    return false;
}

static bool add_etc(struct layout *layout, struct err *err)
{
    DIR *etc = opendir("/etc");
    char path[sizeof "/etc/" + NAME_MAX];
    bool added = true;

    if (!etc)
        return err_errno(err, "cannot read /etc");
    for (const struct dirent *entry; added && (entry = readdir(etc));) {
        (void)snprintf(path, sizeof path, "/etc/%s", entry->d_name);
        added = !is_harmless(entry->d_name) || add_if_present(layout, path, true, err);
    }
    (void)closedir(etc);
    return added && add_all(layout, ETC_PATHS, COUNT(ETC_PATHS), true, err);
}

/* The home keeps its path, since tools that are installed under it have that path built in. */
static void name_user(struct layout *layout)
{
    const bool root = getuid() == 0;
    const struct passwd *account = root ? NULL : getpwuid(getuid());
    const char *home = layout->host_home;

    if (!home || text_equal(home, "/") || strpbrk(home, ":\n") || layout_shows(layout, home))
        home = "/home/" STAND_IN_NAME;
    layout->uid = root ? STAND_IN_ID : getuid();
    layout->gid = root ? STAND_IN_ID : getgid();
    layout->user = arena_text(&layout->arena, account ? account->pw_name : STAND_IN_NAME);
    layout->home = arena_text(&layout->arena, home);
    path_tidy(layout->home);
}

static void add_accounts(struct layout *layout)
{
    AUTO_FREE char *passwd =
        text_format("%s:x:%u:%u::%s:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
                    layout->user, layout->uid, layout->gid, layout->home);
    AUTO_FREE char *group = text_format("%s:x:%u:\nnogroup:x:65534:\n", layout->user, layout->gid);

    layout_add(layout, MOUNT_FILE, passwd, "/etc/passwd");
    layout_add(layout, MOUNT_FILE, group, "/etc/group");
    layout_add(layout, MOUNT_FILE, "hosts: files dns\n", "/etc/nsswitch.conf");
    layout_add(layout, MOUNT_FILE, "127.0.0.1 localhost chit\n::1 localhost\n", "/etc/hosts");
}

bool layout_open(struct layout *layout, const struct privacy *privacy, struct err *err)
{
    AUTO_FREE char *workdir = getcwd(NULL, 0);
    const char *home = getenv("HOME");

    if (!workdir)
        return err_errno(err, "cannot find the working directory");
    layout->privacy = privacy;
    layout->host_home = text_starts(home, "/") ? home : NULL;
    layout->workdir = arena_text(&layout->arena, workdir);
    if (!add_all(layout, PROGRAM_DIRS, COUNT(PROGRAM_DIRS), false, err) ||
        !add_all(layout, OPTIONAL_DIRS, COUNT(OPTIONAL_DIRS), true, err) ||
        (getuid() == 0 && !add_all(layout, KERNEL_SETTINGS, COUNT(KERNEL_SETTINGS), false, err)) ||
        !add_etc(layout, err))
        return false;
    name_user(layout);
    add_accounts(layout);
    layout_add(layout, MOUNT_MEMORY, NULL, "/tmp");
    layout_add(layout, MOUNT_MEMORY, NULL, "/dev/shm");
    layout_add(layout, MOUNT_MEMORY, NULL, "/var/tmp");
    layout_add(layout, MOUNT_MEMORY, NULL, layout->home);
    return layout_choose(layout, MOUNT_WRITE, workdir, workdir, err);
}
