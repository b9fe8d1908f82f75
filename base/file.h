/* Files, directories and unix sockets. Every descriptor is close-on-exec. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

/* Appends the whole input. More than `max` bytes is an error. */
MUST_USE bool fd_read_all(int fd, size_t max, struct buf *out, struct err *err);
MUST_USE bool file_read(const char *path, size_t max, struct buf *out, struct err *err);
MUST_USE bool fd_write_all(int fd, const void *bytes, size_t len, struct err *err);
/* A file that is on no disk, ready to be read from its start; or -1 with errno. */
int fd_in_memory(struct reader contents);
/* Creates a file that must not exist yet, with exactly this mode. It does not sync. */
MUST_USE bool file_create(const char *path, mode_t mode, const void *bytes, size_t len,
                          struct err *err);
/* Syncs the file and the directory that names it. */
MUST_USE bool file_sync(const char *path, struct err *err);
/* Whether both paths exist and lead to one file or directory. */
bool file_is_same(const char *a, const char *b);
/* Closes `first` and every descriptor above it. */
MUST_USE bool fd_close_from(int first);

/* Creates the directory and any missing parents. One that exists keeps its mode. */
MUST_USE bool dir_make(const char *path, mode_t mode, struct err *err);
/* Removes a tree, following no link. A missing one is no error. */
MUST_USE bool dir_remove(const char *path, struct err *err);

/* Both take paths longer than sockaddr_un holds, and give a socket that never blocks. On failure
 * errno has the cause: EAGAIN if the listener's queue is full. */
MUST_USE bool unix_listen(const char *path, mode_t mode, int *out, struct err *err);
MUST_USE bool unix_connect(const char *path, int *out, struct err *err);
/* Whether a process listens there, be it frozen. */
bool unix_is_served(const char *path);
/* 0 if the peer is in a pid namespace that this process cannot see. */
pid_t unix_peer_pid(int fd);
