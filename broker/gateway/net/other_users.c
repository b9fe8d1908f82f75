#include "broker/gateway/net/other_users.h"

#include "broker/gateway/keeper_link/keeper_link.h"

#include <string.h>

/* More uids than this at a time are refused all the same, but not counted. */
enum { WAITING_MAX = 256 };

static struct {
    struct stranger {
        uid_t uid;
        int64_t count;
    } waiting[WAITING_MAX]; /* oldest first */
    size_t count;
    int told; /* lately: each message adds one, and each second takes one off */
} strangers;

static json_t *ask_for(struct stranger stranger)
{
    strangers.told++;
    return json_pack("{s:s, s:I, s:I}", "op", "strangers", "uid", (json_int_t)stranger.uid, "count",
                     (json_int_t)stranger.count);
}

json_t *strangers_note(uid_t uid)
{
    size_t i = 0;

    if (strangers.told < STRANGERS_BURST)
        return ask_for((struct stranger){uid, 1});
    while (i < strangers.count && strangers.waiting[i].uid != uid)
        i++;
    if (i == WAITING_MAX)
        return NULL;
    if (i == strangers.count)
        strangers.waiting[strangers.count++] = (struct stranger){.uid = uid};
    strangers.waiting[i].count++;
    return NULL;
}

static void tell_keeper(void)
{
    struct ask *unheard;
    struct err ignored;

    while (strangers.count && strangers.told < STRANGERS_BURST &&
           link_ask(ask_for(strangers.waiting[0]), NULL, NULL, &unheard, &ignored))
        memmove(strangers.waiting, strangers.waiting + 1,
                --strangers.count * sizeof *strangers.waiting);
}

void strangers_sweep(void)
{
    strangers.told -= strangers.told > 0;
    tell_keeper();
}

void strangers_close(void)
{
    strangers.told = 0;
    tell_keeper();
}
