#include "broker/keeper/model/ids.h"

#include "broker/keeper/model/task.h"
#include "store/record_search.h"

#include <sodium.h>

enum { STAMP_DIGITS = 9, RANDOM_DIGITS = 5, PREFIX_LEN = 2, STAMP_END = PREFIX_LEN + STAMP_DIGITS };

/* In ASCII order, so that later ids sort later; without letters that read as digits. */
static const char digits[] = "0123456789abcdefghjkmnpqrstvwxyz";

void id_make(char id[ID_SIZE], char letter, int stamp, int random)
{
    uint64_t now = (uint64_t)clock_wall();

    *id++ = letter;
    *id++ = '-';
    while (stamp--)
        *id++ = digits[(now >> (5 * stamp)) & 31];
    while (random--)
        *id++ = digits[randombytes_uniform(32)];
    *id = '\0';
}

/* Unless it has a later stamp than `other`, gives it the stamp that follows that one. */
static void move_past(char id[ID_SIZE], const char *other)
{
    if (strncmp(id, other, STAMP_END) > 0 || !text_starts(other, "t-") ||
        strspn(other + PREFIX_LEN, digits) < STAMP_DIGITS)
        return;
    memcpy(id, other, STAMP_END);
    for (size_t i = STAMP_END; i-- > PREFIX_LEN;) {
        const char next = strchr(digits, id[i])[1];

        id[i] = next;
        if (next)
            return;
        id[i] = digits[0];
    }
}

bool task_id_make(char id[ID_SIZE], struct err *err)
{
    AUTO(buf) greatest = {0};

    if (!audit_greatest_task(keeper.store, &greatest, err))
        return false;
    id_make(id, 't', STAMP_DIGITS, RANDOM_DIGITS);
    move_past(id, buf_text(&greatest));
    /* All the records of a live task may have been archived. */
    LIST_EACH (task, &keeper.tasks, task, node)
        move_past(id, task->id);
    return true;
}
