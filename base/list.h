/* Intrusive lists, and waiting on them. A node leaves its list without knowing which it is in. */
#pragma once

#include "base/err.h"

/* A head or a node. Zeroed, it is an empty list, or a node that is in none. */
struct list {
    struct list *prev, *next;
};

void list_append(struct list *head, struct list *node);
void list_remove(struct list *node);
/* For a head, whether it has nodes; for a node, whether it is in a list. */
bool list_linked(const struct list *list);
/* The node after `at`, or NULL at the end. The first is the one after the head. */
struct list *list_next(const struct list *head, const struct list *at);
size_t list_length(const struct list *head);

/* Declares `item`. The body may remove `item`, but no other node. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name that is being declared */
#define LIST_EACH(item, head, type, member)                                                        \
    for (struct type *item = list_owner(head, head, offsetof(struct type, member)), *item##_next;  \
         (item) &&                                                                                 \
         (item##_next = list_owner(head, &(item)->member, offsetof(struct type, member)), true);   \
         (item) = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
void *list_owner(const struct list *head, const struct list *before, size_t offset);

struct waiter;
/* `failure` is NULL if what it waited for has happened. */
typedef void wake_fn(struct waiter *waiter, const struct err *failure);

struct waiter {
    struct list node;
    wake_fn *wake;
};

void waiter_add(struct list *waiters, struct waiter *waiter, wake_fn *wake);
/* Wakes, in order, those that wait now. Each may wait again, or cancel another. */
void waiters_wake(struct list *waiters, const struct err *failure);
