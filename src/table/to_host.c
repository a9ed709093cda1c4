/* Copies a table from a GPU into one block of host memory. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/parallel.h"
#include "base/range.h"
#include "base/resources.h"
#include "staging/arena.h"
#include "table/table.h"

/* From here on it is worth asking how much memory there is. */
#define LARGE_TABLE (256 * HR_MIB)

struct piece {
    const char *source;
    uint64_t offset; /* in the block */
    uint64_t size;
};

/*
 * CUDA copies into pageable memory on one thread, which also takes all of its page faults. So
 * several threads each fetch a stretch of the block into a staging slot, and copy it from there.
 */
struct download {
    struct hr_block block; /* without it, packing only adds up the sizes */
    uint64_t size;
    struct piece *pieces;
    size_t count;
    struct hr_arena_client staging; /* each thread takes a copy */
    struct hr_first_error error;
};

struct stretch {
    const struct download *download;
    uint64_t start;
    uint64_t end;
    char *slot;
};

/* The part of a piece that is in the stretch. Its `position` is in the piece. */
static struct hr_range part_of(const struct piece *piece, const struct stretch *stretch)
{
    return hr_range_clip((struct hr_range){piece->offset, piece->size, 0}, stretch->start,
                         stretch->end);
}

static int queue_copies(const void *argument, CUstream stream)
{
    const struct stretch *stretch = argument;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < stretch->download->count; i++) {
        const struct piece *piece = &stretch->download->pieces[i];
        struct hr_range part = part_of(piece, stretch);
        if (part.length > 0) {
            rc = HR_CUDA(cuMemcpyDtoHAsync, stretch->slot + (part.offset - stretch->start),
                         hr_device_pointer(piece->source + part.position), part.length, stream);
        }
    }
    return rc;
}

static int fetch_through(struct hr_arena_client *client, struct hr_slot *slot,
                         const struct stretch *stretch)
{
    const struct download *download = stretch->download;
    int rc = hr_arena_fetch(client, slot,
                            (struct hr_stream_work){HR_STREAM_TO_HOST, queue_copies, stretch});
    for (size_t i = 0; rc == 0 && i < download->count; i++) {
        struct hr_range part = part_of(&download->pieces[i], stretch);
        if (part.length > 0) {
            memcpy(download->block.data + part.offset,
                   stretch->slot + (part.offset - stretch->start), part.length);
        }
    }
    return rc;
}

static bool fetch(void *argument, size_t start, size_t end)
{
    static const _Atomic enum hr_outcome never_stops = HR_OUTCOME_RUNNING;
    struct download *download = argument;
    struct hr_arena_client client = download->staging;
    int rc = 0;
    while (rc == 0 && start < end) {
        struct hr_slot *slot;
        rc = hr_arena_await(&client, &never_stops, &slot);
        if (rc == 0) {
            struct stretch stretch = {download, start, hr_min(end, start + slot->size),
                                      slot->memory};
            rc = fetch_through(&client, slot, &stretch);
            hr_arena_release(&client, slot);
            start = stretch.end;
        }
    }
    if (rc < 0) {
        hr_first_error_keep(&download->error);
    }
    return rc == 0;
}

static int fetch_all(struct download *download)
{
    struct hr_settings settings;
    struct hr_memory memory;
    int rc = hr_settings_resolve(NULL, &settings);
    if (rc == 0) {
        rc = hr_memory_identify(download->pieces[0].source, download->pieces[0].size, &memory);
    }
    if (rc == 0) {
        /* It follows the legacy default stream, whose work may change what DLPack has lent. */
        rc = hr_copy(download->block.data, download->pieces[0].source, 1);
    }
    if (rc != 0) {
        return rc;
    }
    struct hr_arena_share share = {0};
    struct hr_job_group group;
    hr_job_group_init(&group);
    download->staging = hr_staging_client(&share, memory.context, &settings);
    struct hr_loop loop = {fetch, download, download->size, download->staging.slot_size};
    hr_parallel_for(&loop, &group, hr_settings_threads(&settings));
    return hr_first_error_status(&download->error);
}

/* Returns where the buffer will be. */
static void *pack(struct download *download, const void *buffer, uint64_t size)
{
    uint64_t offset = download->size;
    if (buffer == NULL || size == 0) {
        return NULL;
    }
    download->pieces[download->count++] = (struct piece){buffer, offset, size};
    download->size += hr_align_up(size, HR_BLOCK_ALIGNMENT);
    return download->block.data != NULL ? download->block.data + offset : NULL;
}

static void pack_fields(const hr_table *table, struct download *download,
                        struct hr_field_data *data)
{
    download->size = 0;
    download->count = 0;
    for (uint32_t i = 0; i < table->schema.count; i++) {
        const hr_column *from = &table->columns[i].shown;
        uint64_t bitmap = hr_divide_up(from->length, 8);
        uint64_t count = from->length + hr_kind_has_offsets(from->kind);
        data[i] =
            (struct hr_field_data){from->length, from->null_count, .text_size = from->text_size};
        data[i].validity = pack(download, from->validity, bitmap);
        data[i].values = pack(download, from->values,
                              from->kind == HR_COLUMN_BOOL ? bitmap : count * from->width);
        data[i].text = pack(download, from->text, from->text_size);
    }
}

/* The host grants any allocation, and kills the process that then touches too much. */
static int check_memory(uint64_t size)
{
    uint64_t room = size >= LARGE_TABLE ? hr_available_memory() : size;
    return size <= room ? 0
                        : hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                                  "it takes %.1f GB, and %.1f GB of host memory are available",
                                  (double)size / 1e9, (double)room / 1e9);
}

static int copy_table(const hr_table *table, struct download *download, struct hr_field_data *data,
                      hr_table **copy)
{
    pack_fields(table, download, data);
    int rc = check_memory(download->size);
    if (rc == 0) {
        rc = hr_block_alloc(&download->block, HR_DEVICE_HOST, download->size);
    }
    if (rc != 0) {
        return rc;
    }
    pack_fields(table, download, data);
    struct hr_array none = {0};
    rc = download->count > 0 ? fetch_all(download) : 0;
    if (rc == 0) {
        rc = hr_table_assemble(HR_DEVICE_HOST, &table->schema, table->rows, data, &none, copy);
    }
    if (rc != 0) {
        hr_block_free(&download->block);
        return rc;
    }
    (*copy)->values = download->block;
    return hr_table_annotate(*copy, table->notes, table->warnings);
}

int hr_table_to_host(hr_table *table, hr_table **copy)
{
    if (table == NULL || copy == NULL) {
        return hr_fail_argument("hr_table_to_host was given NULL");
    }
    if (table->device == HR_DEVICE_HOST) {
        *copy = hr_table_retain(table);
        return 0;
    }
    *copy = NULL;
    struct hr_field_data *data = calloc(table->schema.count + 1, sizeof *data);
    struct download download = {.pieces =
                                    calloc(table->schema.count + 1, 3 * sizeof(struct piece))};
    int rc = data != NULL && download.pieces != NULL ? copy_table(table, &download, data, copy)
                                                     : hr_fail_no_memory();
    if (rc < 0) {
        hr_table_free(*copy);
        *copy = NULL;
    }
    free(download.pieces);
    free(data);
    return rc;
}
