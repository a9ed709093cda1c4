/*
 * The checksums of an upload's parts. Each is sent before its part, so the pool works them out
 * ahead of the one thread that sends, which calls everything here.
 */
#ifndef HR_ROUTES_UPLOAD_CHECKSUMS_H
#define HR_ROUTES_UPLOAD_CHECKSUMS_H

#include "remote/stores/s3/md5.h"
#include "routes/upload/payload.h"

struct hr_checksums;

/* The payload must last until they are freed. */
int hr_checksums_start(struct hr_payload *payload, uint64_t part_size, size_t part_count,
                       unsigned threads, struct hr_checksums **checksums);

/* Gives NULL while that part's checksum is not ready. It lasts until hr_checksums_free. */
int hr_checksums_get(struct hr_checksums *checksums, size_t part, const struct hr_md5 **checksum);

/* Hashes the part on this thread, since the pool may be busy, unless another has started to. */
void hr_checksums_help(struct hr_checksums *checksums, size_t part,
                       const struct hr_cancel_check *cancel);

/* Stops the work, and waits for its threads. Ignores NULL. */
void hr_checksums_free(struct hr_checksums *checksums);

#endif
