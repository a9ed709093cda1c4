/* A circular, doubly linked list whose links live inside its members. */
#ifndef HR_BASE_LIST_H
#define HR_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* Either a list's head or a member's link. */
struct hr_list {
    struct hr_list *next;
    struct hr_list *previous;
};

/* clang-format off */
#define HR_LIST_INIT(head) {&(head), &(head)}
/* clang-format on */

#define HR_CONTAINER_OF(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

/* The body may remove `link` itself. */
#define HR_LIST_FOR_EACH(link, head)                                                               \
    for (struct hr_list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);    \
         (link) = link##_next, link##_next = (link)->next)

static inline void hr_list_init(struct hr_list *head)
{
    head->next = head;
    head->previous = head;
}

static inline bool hr_list_is_empty(const struct hr_list *head)
{
    return head->next == head;
}

static inline void hr_list_append(struct hr_list *head, struct hr_list *link)
{
    link->next = head;
    link->previous = head->previous;
    head->previous->next = link;
    head->previous = link;
}

static inline void hr_list_prepend(struct hr_list *head, struct hr_list *link)
{
    hr_list_append(head->next, link);
}

static inline void hr_list_remove(struct hr_list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    hr_list_init(link);
}

#endif
