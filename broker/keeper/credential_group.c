#include "broker/keeper/credential_group.h"

#include <stdlib.h>
#include <string.h>

static struct group *group_find(const struct index *index, const char *name)
{
    char *found = index_find(index, name);

    return found ? OWNER(found, group, name) : NULL;
}

static struct group *group_new(struct index *index, const char *name, struct err *err)
{
    size_t size = strlen(name) + 1;
    AUTO_FREE struct group *group = calloc(1, sizeof *group + size);

    if (!group) {
        err_no_memory(err);
        return NULL;
    }
    group->index = index;
    memcpy(group->name, name, size);
    index_add(index, group->name);
    return MOVE(group);
}

bool group_join(struct index *index, const char *name, struct member *member,
                struct credential *credential, struct err *err)
{
    /* JSON that was built short of memory can lack a name. */
    if (!name)
        return err_no_memory(err);
    struct group *group = group_find(index, name);
    if (!group && !(group = group_new(index, name, err)))
        return false;
    *member = (struct member){.group = group, .credential = credential};
    list_append(&group->members, &member->node);
    return true;
}

void group_leave(struct member *member)
{
    struct group *group = MOVE(member->group);

    list_remove(&member->node);
    if (!group || list_linked(&group->members))
        return;
    index_remove(group->index, group->name);
    free(group);
}

const struct list *group_members(const struct index *index, const char *name)
{
    static const struct list none;
    const struct group *group = group_find(index, name);

    return group ? &group->members : &none;
}
