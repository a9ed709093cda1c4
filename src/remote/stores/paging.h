/* Lists a folder of any store, page by page. Errors give the cause alone. */
#ifndef HR_REMOTE_STORES_PAGING_H
#define HR_REMOTE_STORES_PAGING_H

#include "remote/http/object.h"

/*
 * Visits the entries of an object from hr_object_new_folder, in the server's order and perhaps more
 * than once. It leaves out the objects that stand for folders, and names that could lead out of the
 * folder. It stops at the first visit that fails. Gives -ENOTSUP for a store that cannot list.
 */
int hr_object_list(struct hr_object *folder, const struct hr_folder_query *query);

/* Adds to the thread's error that its server cannot be listed. */
int hr_fail_unlistable(void);

/* Notices a listing that would never end. Zero at first. */
struct hr_paging {
    struct hr_text next; /* what asks for the next page; empty before the first, and at the end */

    /* Private to paging.c. */
    uint64_t pages;
    uint64_t marked_token; /* the hash of an earlier `next` */
    uint64_t last_name;    /* the hash of the latest entry's name */
    uint64_t last_name_before;
    unsigned idle_pages;
};

/* Call for each entry of a page. */
void hr_paging_note(struct hr_paging *paging, const char *name);

/*
 * Call after each page, with its result. Returns HR_MORE_PAGES, or else frees `next` and returns
 * the listing's result.
 */
#define HR_MORE_PAGES 1
int hr_paging_turn(struct hr_paging *paging, int rc, const struct hr_cancel_check *cancel);

#endif
