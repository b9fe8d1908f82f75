/* Who is at the other end of the admin socket, and what the settings let them do. */
#pragma once

#include "broker/keeper/task.h"

enum { ACCOUNTS_KEPT_MS = MINUTE_MS };

struct peer {
    uid_t uid;
    pid_t pid;
    char *user;
    unsigned roles;
    json_t *launchable;
};

/* A name that no user or group has is logged, and gives nobody its role while that lasts. */
MUST_USE bool roles_load(const json_t *config, json_t **out, struct err *err);
/* Who has each role by the system's accounts: {"role", "user", "uid", "group", "gid", "templates"}
 * for each user, group and member of a group, under keys that are equal if the values are. */
json_t *roles_holders(const json_t *roles);
/* A number that changes whenever the accounts may have. */
unsigned accounts_epoch(void);
MUST_USE bool peer_identify(const json_t *roles, int fd, struct peer *out, struct err *err);
void peer_drop(struct peer *peer);
/* From malloc; the number, for a user without a name. */
char *user_name(uid_t uid);

struct actor call_actor(const struct call *call);
/* An admin sees every task, and a launcher its own. */
bool call_sees(const struct call *call, const struct task *task);

/* These three note the cause of a refusal in the call, for its record. */

MUST_USE bool call_check_role(const struct call *call, unsigned roles, struct err *err);
/* As call_sees, for a task that the call names, or whose grant or lease it names. */
bool call_may_touch(const struct call *call, const char *task, int64_t creator);
/* A template_gate whose context is a call. */
template_gate call_may_launch;
