#include "formats/orc/metadata/sections.h"

#include <inttypes.h>

#include "base/parallel.h"
#include "codec/host/decoder.h"
#include "formats/orc/encoding.h"

/* What a thread should get to be worth waking. Starting a decoder costs as much as some bytes. */
#define BYTES_A_THREAD (16 * HR_KIB)
#define BYTES_A_SECTION 512

struct hr_orc_section hr_orc_section_within(struct hr_orc_section known, uint64_t offset,
                                            uint64_t size)
{
    bool is_within =
        known.bytes != NULL && offset >= known.offset && offset + size <= known.offset + known.size;
    return (struct hr_orc_section){offset, size,
                                   is_within ? known.bytes + (offset - known.offset) : NULL};
}

/* Neighbours become one range. */
static size_t list_ranges(const struct hr_orc_section *sections, size_t count,
                          struct hr_range *ranges, uint64_t *total)
{
    size_t listed = 0;
    for (const struct hr_orc_section *next = sections; next < sections + count; next++) {
        if (next->bytes != NULL || next->size == 0) {
            continue;
        }
        if (listed == 0 || ranges[listed - 1].offset + ranges[listed - 1].length != next->offset) {
            ranges[listed++] = (struct hr_range){next->offset, 0, *total};
        }
        ranges[listed - 1].length += next->size;
        *total += next->size;
    }
    return listed;
}

int hr_orc_read_sections(struct hr_data_file *file, struct hr_call *call,
                         struct hr_orc_section *sections, size_t count, uint8_t **memory)
{
    struct hr_range *ranges = calloc(count + 1, sizeof *ranges);
    uint64_t total = 0;
    size_t listed = ranges != NULL ? list_ranges(sections, count, ranges, &total) : 0;
    *memory = malloc(total + 1);
    int rc = ranges == NULL || *memory == NULL ? hr_fail_no_memory() : 0;
    if (rc == 0 && listed > 0) {
        rc = hr_data_file_read_ranges(file, call, ranges, listed, *memory);
    }
    const uint8_t *next = *memory;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (sections[i].bytes == NULL) {
            sections[i].bytes = next;
            next += sections[i].size;
        }
    }
    free(ranges);
    return rc;
}

static int reserve(struct hr_orc_buffer *buffer, size_t size)
{
    if (size > buffer->capacity) {
        size_t capacity = hr_max(size, 2 * buffer->capacity);
        uint8_t *grown = realloc(buffer->bytes, capacity);
        if (grown == NULL) {
            return hr_fail_no_memory();
        }
        *buffer = (struct hr_orc_buffer){grown, capacity};
    }
    return 0;
}

/* Decodes the first block of `rest` to the buffer's byte `*used`, and moves both on. */
static int take_block(struct hr_orc_compression compression, struct hr_proto *rest,
                      const char *what, struct hr_orc_buffer *buffer, size_t *used)
{
    uint32_t header = 0;
    memcpy(&header, rest->at, hr_min(rest->size, HR_ORC_HEADER_SIZE));
    uint32_t size = header >> 1;
    if (HR_ORC_HEADER_SIZE + size > rest->size) {
        return hr_fail_format("%s is damaged: a compressed block passes its end", what);
    }
    const uint8_t *source = rest->at + HR_ORC_HEADER_SIZE;
    *rest = (struct hr_proto){source + size, rest->size - HR_ORC_HEADER_SIZE - size};
    bool is_raw = (header & 1) != 0;
    int rc = size > 0 ? reserve(buffer, *used + (is_raw ? size : compression.block_size)) : 0;
    if (rc < 0 || size == 0) {
        return rc;
    }
    if (is_raw) {
        memcpy(buffer->bytes + *used, source, size);
        *used += size;
        return 0;
    }
    struct hr_coded block = {.source = (uintptr_t)source,
                             .destination = (uintptr_t)(buffer->bytes + *used),
                             .size = size,
                             .decoded_size = compression.block_size,
                             .is_bound = true};
    rc = hr_host_decode(compression.codec, &block);
    if (rc == 0 && block.fault != HR_FAULT_NONE) {
        return hr_fail_format("%s has a damaged %s block: %s", what,
                              hr_codec_title(compression.codec), hr_fault_clause(block.fault));
    }
    *used += block.decoded_size;
    return rc;
}

int hr_orc_decompress(struct hr_orc_compression compression, struct hr_orc_section section,
                      uint64_t limit, const char *what, struct hr_orc_buffer *buffer,
                      struct hr_proto *message)
{
    struct hr_proto rest = {section.bytes, section.size};
    size_t used = 0;
    int rc = 0;
    while (rc == 0 && compression.is_on && rest.size > 0 && used <= limit) {
        rc = take_block(compression, &rest, what, buffer, &used);
    }
    *message = used > 0 ? (struct hr_proto){buffer->bytes, used} : rest;
    if (rc == 0 && message->size > limit) {
        return hr_fail_format("%s is longer than the limit of %" PRIu64 " bytes", what, limit);
    }
    return rc;
}

struct shared_work {
    struct hr_orc_work work;
    struct hr_first_error error;
};

static bool take_turn(void *argument, size_t first, size_t end)
{
    struct shared_work *shared = argument;
    struct hr_orc_buffer buffer = {0};
    for (size_t i = first; i < end; i++) {
        if (shared->work.work(shared->work.argument, i, &buffer) < 0) {
            hr_first_error_keep(&shared->error);
        }
    }
    free(buffer.bytes);
    return true;
}

int hr_orc_share_work(struct hr_orc_work work, const struct hr_call *call)
{
    uint64_t cost = 0;
    for (size_t i = 0; i < work.count; i++) {
        cost += work.sections[i].size + BYTES_A_SECTION;
    }
    unsigned threads = hr_clamp(cost / BYTES_A_THREAD, 1, hr_settings_threads(&call->settings));
    struct shared_work shared = {.work = work};
    struct hr_loop loop = {take_turn, &shared, work.count, 1 + (work.count / (4 * threads))};
    struct hr_job_group group;
    hr_job_group_init(&group);
    hr_parallel_for(&loop, &group, threads);
    return hr_first_error_status(&shared.error);
}
