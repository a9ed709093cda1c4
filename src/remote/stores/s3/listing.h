/* Lists a folder of an S3 bucket. Errors give the cause alone. */
#ifndef HR_REMOTE_STORES_S3_LISTING_H
#define HR_REMOTE_STORES_S3_LISTING_H

#include "remote/http/client.h"

/* Its strings last only for the visit. */
struct hr_bucket_entry {
    const char *key;
    const char *upload; /* the id of an incomplete upload, or NULL for an object */
    uint64_t modified;  /* in nanoseconds since 1970; for an upload, when it began, or 0 */
    uint64_t size;
    bool is_folder; /* a common prefix, which only the store's hook is given */
};

struct hr_bucket_query {
    const char *prefix; /* of the keys; a slash after it ends the folder */
    bool lists_uploads; /* in place of the objects */
    bool wants_any;     /* one entry is enough, and it may lie in a folder below */
    int (*visit)(void *argument, const struct hr_bucket_entry *entry);
    void *argument;
    bool is_deep;     /* it includes the folders below */
    bool is_for_hook; /* folders are visited too, and objects need no time */
};

/* The store's hook. The folder's `address` must be that of its bucket. */
int hr_s3_list_page(struct hr_object *folder, const struct hr_folder_query *query,
                    struct hr_text *next);

/* `object` is any object in the bucket. The listing stops at the first visit that fails. */
int hr_bucket_list(const struct hr_object *object, const struct hr_bucket_query *query,
                   const struct hr_settings *settings, const struct hr_cancel_check *cancel);

/* Visits the entries of one reply, and gives the parameters for the next, or none at the end. */
int hr_bucket_parse_page(const char *xml, const struct hr_bucket_query *query,
                         struct hr_text *next);

#endif
