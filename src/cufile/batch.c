#include "cufile/batch.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"
#include "cufile/platform.h"
#include "cufile/registry.h"
#include "cufile/session.h"
#include "storage/local_io.h"

#define MAX_ENTRIES 128

struct batch {
    struct batch *next;
    const struct hr_context *context;
    CUfileBatchHandle_t handle;
    unsigned count;
    CUfileIOParams_t entries[MAX_ENTRIES];
    CUfileIOEvents_t events[MAX_ENTRIES];
    struct hr_registry_loan loans[MAX_ENTRIES];
};

/* Batches are kept for reuse, since destroying one takes a tenth of a second. */
static struct batch *idle_batches;
static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned capacity(void)
{
    uint64_t allowed =
        hr_cufile_config_number(&hr_gds_platform()->config, "properties.io_batchsize");
    return (unsigned)hr_clamp(allowed, 1, MAX_ENTRIES);
}

/* NULL if cuFile has none to give. */
static struct batch *borrow_batch(const struct hr_context *context)
{
    pthread_mutex_lock(&idle_lock);
    struct batch **link = &idle_batches;
    while (*link != NULL && (*link)->context != context) {
        link = &(*link)->next;
    }
    struct batch *batch = *link;
    *link = batch != NULL ? batch->next : NULL;
    pthread_mutex_unlock(&idle_lock);
    if (batch != NULL || hr_cufile.cuFileBatchIOSetUp == NULL) {
        return batch;
    }
    batch = malloc(sizeof *batch);
    if (batch == NULL ||
        hr_cufile.cuFileBatchIOSetUp(&batch->handle, capacity()).err != CU_FILE_SUCCESS) {
        free(batch);
        return NULL;
    }
    batch->context = context;
    return batch;
}

static void return_batch(struct batch *batch)
{
    pthread_mutex_lock(&idle_lock);
    batch->next = idle_batches;
    idle_batches = batch;
    pthread_mutex_unlock(&idle_lock);
}

static void add_entry(struct batch *batch, CUfileHandle_t file, enum hr_direction direction,
                      const struct hr_span *span, void *done_flag)
{
    /* cuFile writes part of a block by reading it first, which would race with its neighbours. */
    if (direction == HR_WRITE && (span->offset | span->length) % hr_page_size() != 0) {
        return;
    }
    struct hr_registry_loan *loan = &batch->loans[batch->count];
    if (hr_registry_borrow(span->memory, span->length, loan) < 0 || loan->size < span->length) {
        hr_registry_return(loan);
        return;
    }
    batch->entries[batch->count++] = (CUfileIOParams_t){
        .mode = CUFILE_BATCH,
        .u.batch = {loan->base, (off_t)span->offset, span->memory - loan->base, span->length},
        .fh = file,
        .opcode = direction == HR_READ ? CUFILE_READ : CUFILE_WRITE,
        .cookie = done_flag};
}

static bool is_final(const CUfileIOEvents_t *event)
{
    return event->status != CUFILE_WAITING && event->status != CUFILE_PENDING;
}

/* False if there is no telling what is still in flight. */
static bool submit_and_wait(struct batch *batch, const struct hr_span *spans,
                            const bool *first_flag)
{
    if (hr_cufile.cuFileBatchIOSubmit(batch->handle, batch->count, batch->entries, 0).err != 0) {
        return false;
    }
    for (unsigned left = batch->count; left > 0;) {
        unsigned got = left;
        struct timespec patience = hr_timespec(100 * HR_MILLISECOND);
        if (hr_cufile.cuFileBatchIOGetStatus(batch->handle, left, &got, batch->events, &patience)
                .err != CU_FILE_SUCCESS) {
            return false;
        }
        for (const CUfileIOEvents_t *event = batch->events; event < batch->events + got; event++) {
            bool *is_done = event->cookie;
            *is_done = event->status == CUFILE_COMPLETE &&
                       event->ret == spans[is_done - first_flag].length;
            left -= left > 0 && is_final(event);
        }
    }
    return true;
}

/* Sets `is_done` for the spans that it moved. Returns false having destroyed the batch. */
static bool run_batch(struct batch *batch, struct hr_cufile_handle *handle,
                      enum hr_direction direction, const struct hr_span *spans, size_t count,
                      bool *is_done, struct hr_cufile_work *work)
{
    batch->count = 0;
    for (size_t i = 0; i < count; i++) {
        add_entry(batch, handle->registered, direction, &spans[i], &is_done[i]);
    }
    hr_local_begin_exclusion(handle->file, direction, true);
    bool is_sound = batch->count == 0 || submit_and_wait(batch, spans, is_done);
    if (!is_sound) {
        hr_cufile.cuFileBatchIOCancel(batch->handle);
        hr_cufile.cuFileBatchIODestroy(batch->handle);
    }
    hr_local_end_exclusion(handle->file, direction);
    hr_cufile_note_io(HR_CUFILE_IO_BATCH);
    for (unsigned i = 0; i < batch->count; i++) {
        bool was_moved = *(bool *)batch->entries[i].cookie;
        work->batch_entries += was_moved;
        work->registered_bytes +=
            was_moved && batch->loans[i].registration != NULL ? batch->loans[i].size : 0;
        hr_registry_return(&batch->loans[i]);
    }
    return is_sound;
}

int hr_cufile_move_spans(struct hr_cufile_handle *handle, const struct hr_context *context,
                         enum hr_direction direction, const struct hr_span *spans, size_t count,
                         struct hr_cufile_work *work)
{
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    bool is_done[HR_MAX_SPANS] = {false};
    unsigned most = capacity();
    struct batch *batch = borrow_batch(context);
    for (size_t at = 0; batch != NULL && at < count; at += most) {
        if (!run_batch(batch, handle, direction, spans + at, hr_min(count - at, most), is_done + at,
                       work)) {
            free(batch);
            batch = NULL;
        }
    }
    if (batch != NULL) {
        return_batch(batch);
    }
    hr_cufile_leave(&scope);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct hr_operation operation = {
            .memory = spans[i].memory, .offset = spans[i].offset, .length = spans[i].length};
        rc = is_done[i] ? 0 : hr_cufile_move(handle, context, direction, &operation, work);
    }
    return rc;
}
