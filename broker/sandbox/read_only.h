/* A descriptor through which a file can be read, sought in and mapped, and never changed. */
#pragma once

/* Opens the regular file behind `fd` again, on a read-only mount of its own, at the same offset.
 * Returns -1 if the file has no name that this user can open, or before Linux 5.12. */
int read_only_reopen(int fd);
