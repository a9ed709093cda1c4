/*
 * S3's requests for replacing an object. Nobody sees the parts until the last step.
 *
 *   init -> create -> each part -> complete -> abort -> clear
 *
 * An object of one part has no upload: one PUT takes the place of those three steps. The caller
 * sends the requests, and may send an upload's parts from several threads at once.
 */
#ifndef HR_REMOTE_STORES_S3_MULTIPART_H
#define HR_REMOTE_STORES_S3_MULTIPART_H

#include "remote/http/client.h"
#include "remote/stores/s3/checksum.h"

/* S3's limits. The last part may be smaller. */
#define HR_MAX_PARTS 10000
#define HR_MIN_PART_SIZE (5 * HR_MIB)
#define HR_MAX_PART_SIZE (5 * HR_GIB)

enum hr_multipart_step {
    HR_STEP_PUT,
    HR_STEP_CREATE,
    HR_STEP_PART,
    HR_STEP_COMPLETE
};

struct hr_multipart {
    /* Set by the caller before hr_multipart_init. The rest are zero. */
    struct hr_object *object;
    const struct hr_settings *settings;
    enum hr_checksum_kind checksum_kind;
    uint64_t size;
    uint64_t part_size;

    size_t part_count;
    struct hr_multipart_part {
        struct hr_checksum checksum; /* the caller sets it before the part is sent */
        char etag[HR_VALIDATOR_MAX];
    } *parts;
    bool may_be_done; /* the last step failed, but may have taken effect */

    /* Private to multipart.c. */
    struct hr_text id; /* as a query parameter; empty while there is nothing to abort */
};

struct hr_multipart_request {
    struct hr_exchange exchange;
    struct hr_multipart *upload;
    enum hr_multipart_step step;
    size_t part;

    /* Private to multipart.c. */
    struct hr_text parameters, headers, body;
};

/* hr_multipart_clear must follow, also after a failure. */
int hr_multipart_init(struct hr_multipart *upload);
void hr_multipart_clear(struct hr_multipart *upload);

uint64_t hr_multipart_size_of(const struct hr_multipart *upload, size_t part);

static inline bool hr_step_has_payload(enum hr_multipart_step step)
{
    return step == HR_STEP_PUT || step == HR_STEP_PART;
}

/*
 * Fills in the exchange of a request that has only its upload, step and part. The caller adds
 * `give` to a step with payload. The request must be cleared, also after a failure.
 */
int hr_multipart_prepare(struct hr_multipart_request *request);

/* Takes the result of an exchange that has succeeded or failed. */
int hr_multipart_note(struct hr_multipart_request *request);

void hr_multipart_request_clear(struct hr_multipart_request *request);

/*
 * Aborts those of the uploads that were created and not completed, all at once. Once the cancel
 * fails, the server has only a moment more. It leaves the calling thread's error alone, and fails
 * only as hr_check_cancel does in a child.
 */
int hr_multipart_abort(const struct hr_multipart *uploads, size_t count,
                       const struct hr_cancel_check *cancel);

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
