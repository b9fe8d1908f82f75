/* What decides whether this process may have a user namespace, as far as /proc tells. */
#pragma once

#include "base/base.h"

/* All zero is a host that has nothing against it. */
struct host_facts {
    bool lacks_user_namespaces; /* the kernel was built without them */
    bool allows_none;           /* user.max_user_namespaces is 0 */
    bool only_for_root;         /* kernel.unprivileged_userns_clone is 0 */
    bool apparmor_restricts;    /* kernel.apparmor_restrict_unprivileged_userns is 1 */
    bool is_root, user_unmapped, in_chroot, has_seccomp_filter;
    /* Each may be NULL. */
    char *apparmor_label;   /* of this process, such as "docker-default (enforce)" */
    char *program;          /* the path of this program */
    char *apparmor_profile; /* the path of the profile that comes with it */
};

/* What cannot be read counts as no obstacle. */
struct host_facts host_facts_read(void);
void host_facts_drop(struct host_facts *facts);
