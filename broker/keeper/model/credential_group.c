#include "broker/keeper/model/credential_group.h"

#include "broker/keeper/model/tracked_credential.h"

static struct credential_group *group_find(const struct index *index, const char *name)
{
    char *found = index_find(index, name);

    return found ? OWNER(found, credential_group, name) : NULL;
}

void group_join(struct index *index, const char *name, struct group_member *member,
                struct tracked_credential *tracked)
{
    struct credential_group *group = group_find(index, name);

    if (!group) {
        group = xcalloc(1, sizeof *group + strlen(name) + 1);
        group->index = index;
        index_add(index, memcpy(group->name, name, strlen(name) + 1));
    }
    *member = (struct group_member){.group = group, .tracked = tracked};
    list_append(&group->members, &member->node);
}

void group_leave(struct group_member *member)
{
    struct credential_group *group = MOVE(member->group);

    list_remove(&member->node);
    if (!group || list_linked(&group->members))
        return;
    index_remove(group->index, group->name);
    free(group);
}

const struct list *group_members(const struct index *index, const char *name)
{
    static const struct list none;
    const struct credential_group *group = group_find(index, name);

    return group ? &group->members : &none;
}
