#include "routes/upload/hasher.h"

#include "base/crc32.h"
#include "routes/upload/tuning.h"

void hr_hasher_add(struct hr_hasher *hasher, struct hr_hashed_part part)
{
    hasher->position = 0;
    hasher->digests[hasher->count] = hr_md5_start();
    hasher->crcs[hasher->count] = 0;
    hasher->parts[hasher->count++] = part;
}

static uint64_t left_of(const struct hr_hasher *hasher, size_t index)
{
    return hasher->parts[index].size - hasher->position;
}

/* Hashes what follows the part's last whole block, and takes the part out of the batch. */
static int finish_part(struct hr_hasher *hasher, size_t index, char *room)
{
    const struct hr_hashed_part *part = &hasher->parts[index];
    size_t size = left_of(hasher, index);
    struct hr_payload_fetch fetch = {0};
    int rc =
        hr_payload_fetch_add(&fetch, part->payload, part->offset + hasher->position, room, size);
    rc = hr_payload_fetch_finish(&fetch, rc);
    if (rc < 0) {
        return rc;
    }
    if (hasher->kind == HR_CHECKSUM_MD5) {
        hr_md5_finish(&hasher->digests[index], room, part->size);
        *part->checksum = hr_checksum_of_md5(&hasher->digests[index]);
    } else {
        *part->checksum = hr_checksum_of_crc32(hr_crc32_add(hasher->crcs[index], room, size));
    }
    size_t last = --hasher->count;
    hasher->parts[index] = hasher->parts[last];
    hasher->digests[index] = hasher->digests[last];
    hasher->crcs[index] = hasher->crcs[last];
    return 0;
}

/* Hashes the next `size` bytes of each part. */
static int hash_slices(struct hr_hasher *hasher, char *room, size_t size)
{
    const char *slices[HR_MD5_LANES];
    struct hr_payload_fetch fetch = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < hasher->count; i++) {
        const struct hr_hashed_part *part = &hasher->parts[i];
        slices[i] = room + (i * size);
        rc = hr_payload_fetch_add(&fetch, part->payload, part->offset + hasher->position,
                                  room + (i * size), size);
    }
    rc = hr_payload_fetch_finish(&fetch, rc);
    if (rc == 0 && hasher->kind == HR_CHECKSUM_MD5) {
        hr_md5_add(hasher->digests, slices, hasher->count, size);
    }
    for (size_t i = 0; rc == 0 && hasher->kind == HR_CHECKSUM_CRC32 && i < hasher->count; i++) {
        hasher->crcs[i] = hr_crc32_add(hasher->crcs[i], room + (i * size), size);
    }
    hasher->position += size;
    return rc;
}

static int step_in(struct hr_hasher *hasher, char *room, size_t most_of_each)
{
    size_t size = most_of_each;
    for (size_t i = 0; i < hasher->count; i++) {
        size = hr_min(size, left_of(hasher, i));
    }
    size = hr_align_down(size, HR_MD5_BLOCK);
    int rc = size > 0 ? hash_slices(hasher, room, size) : 0;
    for (size_t i = hasher->count; rc == 0 && i-- > 0;) {
        rc = left_of(hasher, i) < HR_MD5_BLOCK ? finish_part(hasher, i, room) : 0;
    }
    return rc;
}

static int step_in_slot(struct hr_hasher *hasher, struct hr_arena_client *staging)
{
    struct hr_slot *slot;
    int rc = hr_arena_await(staging, &hasher->call->outcome, &slot);
    if (rc == 0) {
        rc = step_in(hasher, slot->memory, staging->slot_size / hasher->count);
        hr_arena_release(staging, slot);
    }
    return rc;
}

/* A coder may take a slot itself, and could wait for ever for the one that its caller holds. */
static int step_in_buffer(struct hr_hasher *hasher, size_t slot_size)
{
    hasher->buffer = hasher->buffer != NULL ? hasher->buffer : malloc(slot_size);
    if (hasher->buffer == NULL) {
        return hr_fail_no_memory();
    }
    size_t size = slot_size / hasher->count;
    if (hasher->parts->payload->upload->coding.read == NULL) {
        size = hr_min(size, hr_min(HR_UPLOAD_HASH_STEP / hasher->count, HR_UPLOAD_HASH_SLICE));
    }
    return step_in(hasher, hasher->buffer, size);
}

int hr_hasher_step(struct hr_hasher *hasher)
{
    struct hr_context *context = hasher->parts->payload->context;
    for (size_t i = 1; context == NULL && i < hasher->count; i++) {
        context = hasher->parts[i].payload->context;
    }
    struct hr_arena_client staging =
        hr_staging_client(hasher->staging, context, &hasher->call->settings);
    int rc = context != NULL ? step_in_slot(hasher, &staging)
                             : step_in_buffer(hasher, staging.slot_size);
    hasher->count = rc < 0 ? 0 : hasher->count;
    return rc;
}

void hr_hasher_clear(struct hr_hasher *hasher)
{
    free(hasher->buffer);
}
