/* The gateway's one epoll set. Everything runs on the thread that waits here. */
#pragma once

#include "base/err.h"

#include <sys/epoll.h>

typedef void loop_handler(void *arg, int fd, uint32_t events);

MUST_USE bool loop_open(struct err *err);
void loop_close(void);

/* Starts to watch a descriptor, or changes what is watched for. */
MUST_USE bool loop_watch(int fd, uint32_t events, loop_handler *handler, void *arg);
/* Due before the descriptor is closed. Its events that are already collected are dropped. */
void loop_forget(int fd);

/* Waits up to `timeout` ms and runs the handlers of what is ready. */
void loop_wait(int timeout);
/* clock_boot when the last wait ended. */
int64_t loop_now(void);
