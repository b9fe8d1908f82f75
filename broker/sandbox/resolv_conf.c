#include "broker/sandbox/resolv_conf.h"

/* It has no search list: every name resolves, so a suffix could only turn one host into another. */
void resolv_conf_add(struct layout *layout)
{
    layout_add(layout, MOUNT_FILE, "nameserver 127.0.0.1\n", "/etc/resolv.conf");
}
