/*
 * Replaces S3 objects with bytes from any memory, as a step of a call.
 *
 *   upload.c      cuts them into parts, and has the calling thread and the pool take turns
 *   schedule.c    says what is hashed and sent next
 *   sender.c      does that, with hasher.c and read_ahead.c, which both read through payload.c
 */
#ifndef HR_ROUTES_UPLOAD_UPLOAD_H
#define HR_ROUTES_UPLOAD_UPLOAD_H

#include "staging/snapshot.h"

/* Makes other bytes of the items, which the report still counts as they are. */
struct hr_upload_coding {
    int (*read)(void *coder, uint64_t offset, char *bytes, size_t count); /* thread-safe */
    void *coder;
    uint64_t size;
};

struct hr_upload {
    struct hr_object *object;
    const struct hr_snapshot_item *items; /* with no gaps, whatever their positions */
    size_t item_count;
    uint64_t uncounted; /* of their bytes, those that the report leaves out, such as a header's */
    struct hr_upload_coding coding; /* zero if the object is the items themselves */
    /* NULL, or asked just before the last step of one that commits. A failure aborts it. */
    int (*may_commit)(void *argument);
    void *argument;
    bool commits; /* its last step is the call's point of no return */

    bool has_begun;   /* set once the server may have heard of it */
    bool may_be_done; /* set by a failure that may have replaced the object all the same */
};

/*
 * After the call's streams. A failure aborts the upload. Gives -EEXIST if the object's headers have
 * If-None-Match, and the server refuses the last step for that.
 */
int hr_upload_run(struct hr_call *call, struct hr_upload *upload);

/*
 * The same for one or more objects of one bucket, which share the connections. They begin in
 * order, and none may commit. A failure aborts all that are not finished.
 */
int hr_upload_run_all(struct hr_call *call, struct hr_upload *uploads, size_t count);

#endif
