/*
 * Works out the checksums of a batch of parts in small steps, between which its thread sees to its
 * connections. A checksum goes before its part, so each part is read twice.
 */
#ifndef HR_ROUTES_UPLOAD_HASHER_H
#define HR_ROUTES_UPLOAD_HASHER_H

#include "remote/stores/s3/checksum.h"
#include "routes/upload/payload.h"
#include "staging/arena.h"

struct hr_hashed_part {
    const struct hr_payload *payload;
    uint64_t offset;
    uint64_t size;
    struct hr_checksum *checksum; /* where the result goes */
};

/* Zero at first, but for the first three. CRC-32 needs hr_crc32_load to have succeeded. */
struct hr_hasher {
    struct hr_call *call;
    struct hr_arena_share *staging;
    enum hr_checksum_kind kind;

    size_t count; /* of the batch's parts that are not finished */

    /* Its own. */
    uint64_t position; /* in each of those */
    struct hr_hashed_part parts[HR_MD5_LANES];
    struct hr_md5 digests[HR_MD5_LANES];
    uint32_t crcs[HR_MD5_LANES];
    char *buffer;
};

/* Adds one of up to HR_MD5_LANES parts to a batch that has not had its first step. */
void hr_hasher_add(struct hr_hasher *hasher, struct hr_hashed_part part);

/* `count` must not be 0. A failure empties the batch. */
int hr_hasher_step(struct hr_hasher *hasher);

void hr_hasher_clear(struct hr_hasher *hasher);

#endif
