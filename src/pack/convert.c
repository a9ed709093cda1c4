#include "pack/convert.h"

#include <string.h>

#include "base/crc32.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "codec/host/decoder.h"
#include "codec/packed/packed.h"
#include "engine/step.h"
#include "formats/tensors/packed.h"
#include "formats/tensors/safetensors.h"

#define BLOCKS_PER_ROUND 1024
#define ROUND_SIZE ((uint64_t)BLOCKS_PER_ROUND * HR_BLOCK_SIZE)
#define BLOCKS_PER_TURN 4

struct block {
    const hr_tensor *tensor;
    uint32_t plain_at; /* these two in the round's memory */
    uint32_t coded_at;
    uint32_t decoded_size;
    uint32_t size;
    uint32_t checksum;
    enum hr_fault fault;
};

struct converter {
    struct hr_call *call;
    const struct hr_convertible *source;
    hr_file *destination;
    uint64_t progress;
    uint64_t read_at;
    uint64_t write_at;

    char *input;
    char *spare;

    /* The next block. */
    size_t index; /* in the file */
    size_t entry;
    uint64_t number; /* in that entry */

    /* The round. */
    size_t count;
    uint32_t plain_size;
    struct block blocks[BLOCKS_PER_ROUND];
};

static int read_plain_header(struct hr_convertible *source, const struct hr_head *head)
{
    source->header.length = sizeof(uint64_t) + hr_head_number(head, 0, sizeof(uint64_t));
    return hr_head_read_text(head, 0, source->header.length, &source->header.data);
}

int hr_convertible_open(const char *path, enum hr_conversion wanted, bool has_tensors,
                        struct hr_convertible *source)
{
    *source = (struct hr_convertible){.conversion = HR_COPY, .checkpoint = hr_checkpoint_new(path)};
    hr_checkpoint *checkpoint = source->checkpoint;
    struct hr_head head;
    int rc = checkpoint != NULL ? hr_checkpoint_add_file(checkpoint, path, &source->file)
                                : hr_fail_no_memory();
    rc = rc == 0 && fstat(source->file->local.fd, &source->status) < 0 ? hr_fail_errno(errno) : rc;
    rc = rc != 0 ? rc : hr_head_read(source->file, NULL, &head);
    if (rc != 0) {
        return rc;
    }
    if (hr_head_is_packed(&head) && (has_tensors || wanted == HR_UNPACK)) {
        source->conversion = wanted == HR_UNPACK ? HR_UNPACK : HR_COPY;
        rc = hr_packed_read(checkpoint, &head, &source->header);
    } else if (has_tensors) {
        source->conversion = wanted == HR_PACK ? HR_PACK : HR_COPY;
        rc = hr_safetensors_read(checkpoint, &head);
        rc = rc != 0 ? rc : read_plain_header(source, &head);
    }
    uint64_t plain_size = source->header.length;
    for (size_t i = 0; i < checkpoint->entries.count; i++) {
        plain_size += hr_checkpoint_entries(checkpoint)[i].tensor.nbytes;
    }
    source->progress_size = source->conversion == HR_COPY ? head.file_size : plain_size;
    return rc != 0 ? rc : hr_checkpoint_sort_names(checkpoint);
}

void hr_convertible_close(struct hr_convertible *source)
{
    hr_checkpoint_close(source->checkpoint);
    free(source->header.data);
}

static int read_next(struct converter *converter, uint64_t size)
{
    converter->read_at += size;
    return hr_step_on_host(hr_step_peek, converter->call, converter->source->file, converter->input,
                           size, converter->read_at - size);
}

/* Those bytes stand for `plain_size` of the plain file. */
static int write_next(struct converter *converter, const char *bytes, uint64_t size,
                      uint64_t plain_size)
{
    struct hr_call *call = converter->call;
    int rc = hr_step_on_host(hr_step_move, call, converter->destination, bytes, size,
                             converter->write_at);
    converter->write_at += size;
    converter->progress += plain_size;
    hr_call_raise_progress(call, converter->progress);
    return rc < 0 ? rc : hr_call_check(call);
}

static int copy(struct converter *converter)
{
    int rc = 0;
    while (rc == 0 && converter->read_at < converter->source->progress_size) {
        uint64_t size = hr_min(converter->source->progress_size - converter->read_at, ROUND_SIZE);
        rc = read_next(converter, size);
        rc = rc < 0 ? rc : write_next(converter, converter->input, size, size);
    }
    return rc;
}

/* False if no block is left. */
static bool begin_round(struct converter *converter)
{
    const hr_checkpoint *checkpoint = converter->source->checkpoint;
    converter->index += converter->count;
    converter->count = 0;
    converter->plain_size = 0;
    while (converter->count < BLOCKS_PER_ROUND && converter->entry < checkpoint->entries.count) {
        const hr_tensor *tensor = &hr_checkpoint_entries(checkpoint)[converter->entry].tensor;
        if (converter->number == hr_block_count(tensor->nbytes)) {
            converter->entry++;
            converter->number = 0;
            continue;
        }
        uint32_t size = hr_decoded_size(tensor->nbytes, converter->number++);
        converter->blocks[converter->count++] =
            (struct block){tensor, converter->plain_size, .decoded_size = size};
        converter->plain_size += size;
    }
    return converter->count > 0;
}

/* Puts the round's coded blocks side by side, and returns their size. */
static uint32_t place_coded(struct converter *converter)
{
    uint32_t size = 0;
    for (size_t i = 0; i < converter->count; size += converter->blocks[i++].size) {
        converter->blocks[i].coded_at = size;
    }
    return size;
}

static void for_all_blocks(struct converter *converter, bool (*body)(void *, size_t, size_t))
{
    hr_parallel_for(&(struct hr_loop){body, converter, converter->count, BLOCKS_PER_TURN},
                    &converter->destination->jobs, hr_settings_threads(&converter->call->settings));
}

/* No size is known yet, so each goes where its plain bytes would. */
static bool encode_blocks(void *argument, size_t first, size_t end)
{
    struct converter *converter = argument;
    for (struct block *block = converter->blocks + first; block < converter->blocks + end;
         block++) {
        struct hr_block_task task = {.source = (uintptr_t)converter->input + block->plain_at,
                                     .destination = (uintptr_t)converter->spare + block->plain_at,
                                     .decoded_size = block->decoded_size,
                                     .element = hr_element_of(block->tensor->dtype)};
        hr_packed_encode(&task);
        block->size = task.size;
        block->checksum = task.checksum;
    }
    return true;
}

static bool close_gaps(void *argument, size_t first, size_t end)
{
    struct converter *converter = argument;
    for (struct block *block = converter->blocks + first; block < converter->blocks + end;
         block++) {
        memcpy(converter->input + block->coded_at, converter->spare + block->plain_at, block->size);
    }
    return true;
}

static int pack_round(struct converter *converter, struct hr_block_table *table)
{
    int rc = read_next(converter, converter->plain_size);
    if (rc < 0) {
        return rc;
    }
    for_all_blocks(converter, encode_blocks);
    for (size_t i = 0; i < converter->count; i++) {
        const struct block *block = &converter->blocks[i];
        hr_block_table_set(table, converter->index + i, block->size, block->checksum);
    }
    uint32_t size = place_coded(converter);
    for_all_blocks(converter, close_gaps);
    return write_next(converter, converter->input, size, converter->plain_size);
}

/* The front is written last, so that the source is read only once. */
static int pack(struct converter *converter)
{
    const hr_checkpoint *checkpoint = converter->source->checkpoint;
    const struct hr_text *header = &converter->source->header;
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->entries.count; i++) {
        count += hr_block_count(hr_checkpoint_entries(checkpoint)[i].tensor.nbytes);
    }
    struct hr_block_table *table = hr_block_table_new(count);
    int rc = table != NULL ? hr_crc32_load() : hr_fail_no_memory();
    converter->read_at = header->length;
    converter->write_at = hr_packed_front_size(header->length, count);
    while (rc == 0 && begin_round(converter)) {
        rc = pack_round(converter, table);
    }
    struct hr_text front = {0};
    converter->write_at = 0;
    rc = rc != 0 ? rc : hr_packed_write_front(&front, header, table);
    rc = rc != 0 ? rc : write_next(converter, front.data, front.length, header->length);
    free(front.data);
    free(table);
    return rc;
}

static bool decode_blocks(void *argument, size_t first, size_t end)
{
    struct converter *converter = argument;
    for (struct block *block = converter->blocks + first; block < converter->blocks + end;
         block++) {
        struct hr_coded coded = {.source = (uintptr_t)converter->input + block->coded_at,
                                 .destination = (uintptr_t)converter->spare + block->plain_at,
                                 .size = block->size,
                                 .decoded_size = block->decoded_size,
                                 .checksum = block->checksum};
        hr_packed_decode(&coded);
        block->fault = coded.fault;
    }
    return true;
}

static int unpack_round(struct converter *converter)
{
    const struct hr_block_table *table =
        hr_checkpoint_entries(converter->source->checkpoint)->blocks.table;
    for (size_t i = 0; i < converter->count; i++) {
        struct hr_stored_block stored = hr_block_at(table, converter->index + i);
        converter->blocks[i].size = stored.size;
        converter->blocks[i].checksum = stored.checksum;
    }
    converter->read_at = hr_block_offset(table, converter->index);
    int rc = read_next(converter, place_coded(converter));
    if (rc < 0) {
        return rc;
    }
    for_all_blocks(converter, decode_blocks);
    for (size_t i = 0; i < converter->count; i++) {
        const struct block *block = &converter->blocks[i];
        if (block->fault != HR_FAULT_NONE) {
            return hr_fail_damaged_block(block->tensor, hr_fault_clause(block->fault));
        }
    }
    return write_next(converter, converter->spare, converter->plain_size, converter->plain_size);
}

static int unpack(struct converter *converter)
{
    const struct hr_text *header = &converter->source->header;
    int rc = write_next(converter, header->data, header->length, header->length);
    while (rc == 0 && begin_round(converter)) {
        rc = unpack_round(converter);
    }
    return rc;
}

static int check_unchanged(const struct hr_convertible *source)
{
    struct stat now;
    if (fstat(source->file->local.fd, &now) < 0) {
        return hr_fail_errno(errno);
    }
    return now.st_size == source->status.st_size &&
                   hr_nanoseconds(now.st_mtim) == hr_nanoseconds(source->status.st_mtim)
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ESTALE, "it changed while it was being read");
}

int hr_convert(struct hr_call *call, const struct hr_convertible *source, hr_file *destination,
               uint64_t *progress)
{
    static int (*const conversions[])(struct converter *) = {
        [HR_COPY] = copy, [HR_PACK] = pack, [HR_UNPACK] = unpack};
    uint64_t room = hr_align_up(hr_clamp(source->progress_size, 1, ROUND_SIZE), hr_page_size());
    char *memory = hr_pages_allocate(2 * room);
    if (memory == NULL) {
        return hr_fail_no_memory();
    }
    struct converter converter = {.call = call,
                                  .source = source,
                                  .destination = destination,
                                  .progress = *progress,
                                  .input = memory,
                                  .spare = memory + room};
    int rc = conversions[source->conversion](&converter);
    hr_pages_free(memory, 2 * room);
    *progress = converter.progress;
    return rc < 0 ? rc : check_unchanged(source);
}
