#include "base/list.h"

void list_append(struct list *head, struct list *node)
{
    if (!head->next)
        *head = (struct list){head, head};
    *node = (struct list){head->prev, head};
    head->prev->next = node;
    head->prev = node;
}

void list_remove(struct list *node)
{
    if (!node->next)
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    *node = (struct list){0};
}

bool list_linked(const struct list *list)
{
    return list->next && list->next != list;
}

struct list *list_next(const struct list *head, const struct list *at)
{
    return at->next == head ? NULL : at->next;
}

size_t list_length(const struct list *head)
{
    size_t length = 0;

    for (const struct list *at = head; (at = list_next(head, at));)
        length++;
    return length;
}

void *list_owner(const struct list *head, const struct list *before, size_t offset)
{
    struct list *node = list_next(head, before);

    return node ? (char *)node - offset : NULL;
}

void waiter_add(struct list *waiters, struct waiter *waiter, wake_fn *wake)
{
    waiter->wake = wake;
    list_append(waiters, &waiter->node);
}

void waiters_wake(struct list *waiters, const struct err *failure)
{
    struct list woken;

    if (!list_linked(waiters))
        return;
    /* A local head takes the list's place, since waking may refill the list or free its owner. */
    list_append(waiters, &woken);
    list_remove(waiters);
    for (struct list *node; (node = list_next(&woken, &woken));) {
        struct waiter *waiter = OWNER(node, waiter, node);

        list_remove(node);
        waiter->wake(waiter, failure);
    }
}
