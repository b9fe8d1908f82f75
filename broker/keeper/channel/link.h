/* The keeper's end of the channel to one task's gateway. The task is known from the link that a
 * message arrives on, and from nothing in the message. */
#pragma once

#include "broker/keeper/model/task.h"

struct link {
    struct list node;
    struct task *task; /* NULL once it is closed */
    struct child *child;
    int fd;
    bool blocked, spoke;
    struct watch watch;
    struct buf in, out;
    struct timer flush, pause;
    struct list asks, uses;
    size_t ask_count, use_count;
};

extern const struct gateway_hooks link_hooks;

/* Takes the message. */
void link_send(struct link *link, json_t *message);
/* Reads nothing from the gateway for a while. */
void link_pause(struct link *link, int64_t ms);
/* These two accept NULL. `what` is "lease" or "grant". */
void link_cut(struct link *link, const char *what, const char *id);
void link_close(struct link *link, const char *reason);
/* To the gateways of the task and its subtasks; to all if it is NULL. */
void links_send_routes(const struct keeper *keeper, const struct task *task);
void links_drain(const struct keeper *keeper);
