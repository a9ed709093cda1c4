/* The route of a list of whole files. Small ones share a slot, and any other is a part. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/parallel.h"
#include "headrace/remote.h"
#include "observe/trace.h"
#include "routes/file_list.h"
#include "routes/slots.h"
#include "storage/local_io.h"

#define FILES_PER_TURN 32

int hr_file_list_blame(struct hr_transfer *transfer, size_t index)
{
    if (hr_call_fail(transfer->call)) {
        transfer->extents->files->failed = index;
        transfer->extents->path = transfer->extents->files->paths[index];
    }
    return hr_last_error()->code;
}

static bool measure(void *argument, size_t first, size_t end)
{
    struct hr_transfer *transfer = argument;
    for (size_t i = first; i < end; i++) {
        if (transfer->source->facts.has_urls && hr_is_url(transfer->extents->files->paths[i])) {
            continue;
        }
        struct stat status;
        bool is_plain = stat(transfer->extents->files->paths[i], &status) == 0 &&
                        S_ISREG(status.st_mode) && status.st_blocks > 0;
        transfer->extents->items[i] = is_plain
                                          ? (struct hr_range){.length = (uint64_t)status.st_size}
                                          : (struct hr_range){.offset = HR_NEEDS_A_CLOSER_LOOK};
    }
    return hr_transfer_is_running(transfer);
}

/* For what may be missing, empty or no file at all: opening it tells, with the usual errors. */
static int look_closer(const char *path, uint64_t *size)
{
    struct hr_local file;
    int rc = hr_local_open(&file, path, "r");
    if (rc == 0) {
        rc = hr_local_size(&file, size);
        hr_local_close(&file);
    }
    return rc;
}

static int lay_out(struct hr_transfer *transfer)
{
    hr_file_list *files = transfer->extents->files;
    uint64_t total = 0;
    for (size_t i = 0; i < files->count; i++) {
        struct hr_range *range = &transfer->extents->items[i];
        int rc = range->offset == HR_IS_SKIPPED ? -ENOENT : 0;
        if (range->offset == HR_NEEDS_A_CLOSER_LOOK) {
            rc = look_closer(files->paths[i], &range->length);
        }
        if (rc < 0 && !(files->skip_missing && (rc == -ENOENT || rc == -ENOTDIR))) {
            return hr_file_list_blame(transfer, i);
        }
        *range = (struct hr_range){0, range->length, total};
        if (files->offsets != NULL) {
            files->offsets[i] = (int64_t)total;
        }
        if (files->sizes != NULL) {
            files->sizes[i] = rc < 0 ? -1 : (int64_t)range->length;
        }
        total += range->length < INT64_MAX - total ? range->length : INT64_MAX - total;
    }
    transfer->source->total = total;
    return total <= transfer->extents->buffer_size
               ? 0
               : hr_fail_argument("the buffer is too small: the files have %" PRIu64
                                  " bytes, and it has %zu",
                                  total, transfer->extents->buffer_size);
}

static int survey(struct hr_transfer *transfer, struct hr_source *source)
{
    struct hr_extents *extents = transfer->extents;
    if (extents->files == NULL) {
        return 0;
    }
    int rc = hr_extents_reserve(extents, extents->files->count);
    if (rc < 0) {
        return rc;
    }
    extents->count = source->count = extents->files->count;
    if (hr_transfer_is_on_gpu(transfer) && hr_cufile_is_demanded(&transfer->call->settings)) {
        source->facts.cufile = HR_CUFILE_ALWAYS;
    }
    for (size_t i = 0; !source->facts.has_urls && i < extents->files->count; i++) {
        source->facts.has_urls = hr_is_url(extents->files->paths[i]);
    }
    struct hr_loop loop = {measure, transfer, extents->files->count, FILES_PER_TURN};
    hr_parallel_for(&loop, &source->file->jobs, transfer->threads);
    rc = source->facts.has_urls ? hr_url_list_measure(transfer) : 0;
    if (rc < 0) {
        return rc;
    }
    rc = hr_transfer_is_running(transfer) ? lay_out(transfer) : -ECANCELED;
    return rc < 0 ? rc : HR_TAKEN;
}

static int read_small(const char *path, char *memory, size_t size)
{
    struct hr_local file;
    uint64_t size_now;
    int rc = hr_local_open(&file, path, "r");
    if (rc < 0) {
        return rc;
    }
    struct hr_operation operation = {.memory = memory, .length = size, .needed = size};
    rc = hr_local_size(&file, &size_now);
    if (rc == 0) {
        rc = size_now == size ? hr_local_run(&file, HR_READ, false, &operation, 1)
                              : hr_file_list_fail_changed();
    }
    /* A close of what was only read has nothing to report. */
    close(file.fd);
    return rc;
}

static int read_large(struct hr_transfer *transfer, const char *path, char *memory, size_t size)
{
    hr_file *file = NULL;
    int rc = hr_file_open(path, NULL, "r", &file);
    if (rc < 0) {
        return rc;
    }
    struct hr_extents part = {
        .buffer = memory, .buffer_size = size, .memory = transfer->extents->memory};
    rc = hr_extents_set_one(&part, file, 0);
    rc = rc < 0 ? rc : transfer->run_part(transfer, &part);
    rc = rc == 0 && part.sources->facts.size != size ? hr_file_list_fail_changed() : rc;
    hr_extents_free(&part);
    hr_close(file);
    return rc;
}

static int move(struct hr_transfer *transfer, const struct hr_chunk_batch *batch)
{
    const struct hr_chunk *pack = batch->chunks[0];
    struct hr_slot *slot = batch->slots[0];
    const char *const *paths = transfer->extents->files->paths;
    const struct hr_range *first = &transfer->extents->items[pack->first_range];
    if (transfer->source->facts.has_urls) {
        return hr_url_list_read(transfer);
    }
    if (pack->length == 0) {
        int rc = read_large(transfer, paths[pack->first_range], pack->address + first->position,
                            first->length);
        return rc < 0 ? hr_file_list_blame(transfer, pack->first_range) : 0;
    }
    char *memory = slot != NULL ? slot->memory : pack->address + first->position;
    int rc = 0;
    hr_trace_push(hr_route_name(HR_ROUTE_BUFFERED), pack->length);
    for (size_t i = 0; rc == 0 && i < pack->range_count; i++) {
        size_t index = pack->first_range + i;
        if (first[i].length > 0 &&
            read_small(paths[index], memory + (first[i].position - first->position),
                       first[i].length) < 0) {
            rc = hr_file_list_blame(transfer, index);
        }
    }
    hr_trace_pop();
    if (rc == 0) {
        hr_tally_count(&transfer->call->tally, HR_ROUTE_BUFFERED, pack->length);
        hr_slot_account(transfer, slot, pack->length);
    }
    if (slot != NULL && rc == 0) {
        return hr_slot_empty(transfer, pack, slot,
                             &(struct hr_range){0, pack->length, first->position}, 1);
    }
    hr_slot_release(transfer, pack, slot);
    return rc;
}

const struct hr_route_hooks hr_file_list_route = {
    .survey = survey, .surveys_early = true, .move = move, .end = hr_url_list_end};
