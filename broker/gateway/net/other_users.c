#include "broker/gateway/net/other_users.h"

#include "base/clock.h"
#include "base/loop.h"
#include "broker/gateway/keeper_link/keeper_link.h"

/* More uids than this at a time are refused all the same, but not counted. */
enum { COUNTED_USERS_MAX = 256 };

static struct {
    struct other_user_ask waiting[COUNTED_USERS_MAX]; /* oldest first */
    size_t count;
    int told; /* lately: each message adds one, and each second takes one off */
    struct timer timer;
} users;

static void tell_keeper(void)
{
    while (users.count && users.told < OTHER_USER_BURST) {
        struct message question = {MSG_OTHER_USER, .other_user = users.waiting[0]};

        users.told++;
        if (!keeper_ask(&question, NULL, NULL, NULL, IGNORE_ERR))
            return;
        memmove(users.waiting, users.waiting + 1, --users.count * sizeof *users.waiting);
    }
}

static void each_second(struct timer *timer)
{
    users.told -= users.told > 0;
    tell_keeper();
    if (users.told)
        timer_after(timer, SECOND_MS, each_second);
}

bool other_users_note(uid_t uid)
{
    size_t i = 0;

    timer_after(&users.timer, SECOND_MS, each_second);
    if (users.told < OTHER_USER_BURST) {
        users.told++;
        return true;
    }
    while (i < users.count && users.waiting[i].uid != uid)
        i++;
    if (i == COUNTED_USERS_MAX)
        return false;
    if (i == users.count)
        users.waiting[users.count++] = (struct other_user_ask){.uid = uid};
    users.waiting[i].count++;
    return false;
}

void other_users_close(void)
{
    timer_stop(&users.timer);
    users.told = 0;
    tell_keeper();
}
