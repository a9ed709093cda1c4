/* The bytes of an upload as one run, wherever its items lie. */
#ifndef HR_ROUTES_UPLOAD_PAYLOAD_H
#define HR_ROUTES_UPLOAD_PAYLOAD_H

#include "gpu/scatter.h"
#include "routes/upload/upload.h"

struct hr_payload {
    uint64_t size;
    uint64_t items_size; /* the same, unless they are coded */
    /* NULL, or a GPU's from which it is fetched. The destination had then best be pinned. */
    struct hr_context *context;

    /* Its own. */
    const struct hr_upload *upload;
    uint64_t *starts; /* of the items in the object */
};

/* It must be cleared, also after a failure. */
int hr_payload_init(struct hr_payload *payload, const struct hr_upload *upload);
void hr_payload_clear(struct hr_payload *payload);

/*
 * Copies from payloads to host memory. Those from a GPU are queued together, with one fence.
 *
 *   add, any number of times -> start -> wait
 *
 * Zero at first, and after a wait. Any number of threads may each have one for the same payload.
 */
struct hr_payload_fetch {
    struct hr_fence fence;
    struct hr_context *context;
    size_t count;
    struct hr_payload_copy {
        char *to;
        const char *from;
        size_t size;
    } copies[16];
};

int hr_payload_fetch_add(struct hr_payload_fetch *fetch, const struct hr_payload *payload,
                         uint64_t offset, char *bytes, size_t count);
int hr_payload_fetch_start(struct hr_payload_fetch *fetch);

/* Also after a failure, since copies may be running until then. */
int hr_payload_fetch_wait(struct hr_payload_fetch *fetch);

/* Starts it unless `rc` is an error, waits, and gives the first error. */
int hr_payload_fetch_finish(struct hr_payload_fetch *fetch, int rc);

#endif
