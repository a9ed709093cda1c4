/*
 * S3's requests for replacing an object. Nobody sees the parts until the last step.
 *
 *   begin -> a PUT of each part -> complete -> end
 *
 * An object of one part has no upload: its PUT is the last step, and it is not completed.
 */
#ifndef HR_REMOTE_STORES_S3_MULTIPART_H
#define HR_REMOTE_STORES_S3_MULTIPART_H

#include "remote/http/client.h"

struct hr_multipart {
    struct hr_object *object;
    const struct hr_settings *settings;
    uint64_t size;
    uint64_t part_size;
    size_t part_count;
    uint64_t requests, retries; /* summed over the upload's exchanges */
    bool may_be_done;           /* the last step failed, but may have taken effect */

    /* Private to multipart.c. */
    struct hr_text id; /* escaped */
    char (*etags)[HR_VALIDATOR_MAX];
};

/* hr_multipart_end must follow, also after a failure. */
int hr_multipart_begin(struct hr_multipart *upload, struct hr_object *object, uint64_t size,
                       const struct hr_settings *settings, const struct hr_cancel_check *cancel);

/* Fills in a part's exchange, except `give` and `checksum`. Free `parameters` once it is over. */
int hr_multipart_address(const struct hr_multipart *upload, size_t part,
                         struct hr_exchange *exchange, struct hr_text *parameters);

/* Takes the result of a part's exchange, and clears its reply. */
int hr_multipart_note(struct hr_multipart *upload, size_t part, struct hr_exchange *exchange);

/* A cancel that stops it leaves the outcome unknown; see `may_be_done`. */
int hr_multipart_complete(struct hr_multipart *upload, const struct hr_cancel_check *cancel);

/*
 * Aborts an upload that was not completed. Once the cancel fails, the server has only a moment
 * more. It leaves the calling thread's error alone, and fails only as hr_check_cancel does in a
 * child.
 */
int hr_multipart_end(struct hr_multipart *upload, const struct hr_cancel_check *cancel);

/* The deadline for a cleanup that starts now. It is near after a cancel, whose caller waits. */
uint64_t hr_tidying_deadline(bool is_cancelled);

/*
 * Deletes the object, or aborts the upload to it that has that id. A missing one is no failure.
 * Gives -ETIMEDOUT at `deadline`, which is a time of hr_now, or soon after the cancel fails.
 */
int hr_object_delete(struct hr_object *object, const char *upload,
                     const struct hr_settings *settings, uint64_t deadline,
                     const struct hr_cancel_check *cancel);

#endif
