/* Who is at the other end of the admin socket, and what the settings let them do. */
#pragma once

#include "broker/keeper/task.h"

struct peer {
    uid_t uid;
    pid_t pid;
    char *user;
    unsigned roles;
    json_t *launchable;
};

/* A name that no user or group has is logged, and gives nobody its role while that lasts. */
MUST_USE bool roles_load(const json_t *config, json_t **out, struct err *err);
MUST_USE bool peer_identify(const json_t *roles, int fd, struct peer *out, struct err *err);
void peer_drop(struct peer *peer);
/* From malloc; the number, for a user without a name. */
char *user_name(uid_t uid);

struct actor call_actor(const struct call *call);
/* An admin sees every task, and a launcher its own. */
bool call_sees(const struct call *call, const struct task *task);
bool call_sees_uid(const struct call *call, int64_t uid);
/* A template_gate whose context is a call. */
template_gate call_may_launch;
