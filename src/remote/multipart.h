/*
 * S3's requests for replacing an object. Nobody sees the parts until the last step.
 *
 *   begin -> a PUT of each part -> complete -> end
 *
 * An object of one part has no upload: its PUT is the last step.
 */
#ifndef HR_REMOTE_MULTIPART_H
#define HR_REMOTE_MULTIPART_H

#include "remote/line.h"

struct hr_multipart {
    struct hr_object *object;
    const struct hr_settings *settings;
    uint64_t size;
    uint64_t part_size;
    size_t part_count;
    uint64_t requests; /* with the next, of all exchanges that it has seen */
    uint64_t retries;
    bool may_be_done; /* the last step failed, but may have taken effect */

    /* Its own. */
    struct hr_text id; /* escaped */
    char (*etags)[HR_VALIDATOR_MAX];
};

/* It must be ended, also after a failure. */
int hr_multipart_begin(struct hr_multipart *upload, struct hr_object *object, uint64_t size,
                       const struct hr_settings *settings, const struct hr_vigil *vigil);

/* Sets all but `give`. The caller frees `parameters` once the exchange is over. */
int hr_multipart_address(const struct hr_multipart *upload, size_t part,
                         struct hr_exchange *exchange, struct hr_text *parameters);

/* Takes the result of a part's exchange, and clears its reply. */
int hr_multipart_note(struct hr_multipart *upload, size_t part, struct hr_exchange *exchange);

/* Its outcome must be known, so it cannot be cancelled. */
int hr_multipart_complete(struct hr_multipart *upload);

/* Aborts an upload that was not completed. It leaves the calling thread's error alone. */
void hr_multipart_end(struct hr_multipart *upload);

/* For tidying up, so it soon gives up on a server that fails. */
int hr_object_delete(struct hr_object *object, const struct hr_settings *settings);

#endif
