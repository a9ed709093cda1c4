#include "engine/chunks.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/resources.h"
#include "base/settings.h"
#include "gpu/buffer.h"
#include "source/file.h"

/* One read is awaited, one waits for its buffer's kernels, and two keep the link busy. */
#define DEPTH 4

struct hr_chunks {
    hr_file *file;
    hr_override *override;
    struct hr_stock *stock;
    size_t chunk_size;
    uint64_t next_offset;
    uint64_t end;
    struct reading {
        hr_buffer *buffer;
        hr_request *request;
        size_t size;
    } readings[DEPTH]; /* oldest first */
    size_t count;
};

/* With a worker on every core, the caller would wake milliseconds late and let the link run dry. */
static int leave_cores_free(hr_override *override)
{
    struct hr_settings settings;
    int rc = hr_settings_resolve(override, &settings);
    if (rc < 0 || settings.threads != HR_AUTO) {
        return rc;
    }
    unsigned cores = hr_usable_cores();
    char threads[HR_SETTING_VALUE_MAX];
    snprintf(
        threads, sizeof threads, "%u",
        (unsigned)hr_min(cores - (cores >= 4 ? hr_divide_up(cores, 8) : 0), HR_MAX_AUTO_THREADS));
    return hr_override_set(override, "threads", threads);
}

int hr_chunks_open(hr_file *file, size_t chunk_size, int device, uint64_t offset, uint64_t size,
                   const hr_override *override, hr_chunks **opened)
{
    if (file == NULL || opened == NULL || chunk_size == 0) {
        return hr_fail_argument("chunks need a file, a size above 0 and a place for the result");
    }
    *opened = NULL;
    uint64_t file_size;
    int rc = hr_file_size(file, &file_size);
    if (rc < 0) {
        return rc;
    }
    size = hr_min(size, file_size - hr_min(file_size, offset));
    hr_chunks *chunks = malloc(sizeof *chunks);
    if (chunks == NULL) {
        return hr_fail_no_memory();
    }
    *chunks = (hr_chunks){.file = hr_file_retain(file),
                          .stock = hr_stock_new(device, hr_min(chunk_size, size)),
                          .chunk_size = chunk_size,
                          .next_offset = offset,
                          .end = offset + size};
    rc = chunks->stock != NULL ? hr_override_new(override, &chunks->override) : hr_fail_no_memory();
    if (rc == 0) {
        rc = leave_cores_free(chunks->override);
    }
    if (rc < 0) {
        hr_chunks_close(chunks);
        return rc;
    }
    *opened = chunks;
    return 0;
}

int hr_chunks_read_ahead(hr_chunks *chunks, void *stream)
{
    hr_options options = HR_OPTIONS_INIT;
    options.stream = stream;
    options.override = chunks->override;
    while (chunks->count < DEPTH && chunks->next_offset < chunks->end) {
        struct reading *reading = &chunks->readings[chunks->count];
        reading->size = hr_min(chunks->chunk_size, chunks->end - chunks->next_offset);
        if (hr_stock_take(chunks->stock, &reading->buffer) < 0) {
            return hr_fail_during("read chunks of", chunks->file->path);
        }
        int rc = hr_submit_read(chunks->file, hr_buffer_data(reading->buffer), reading->size,
                                chunks->next_offset, &options, &reading->request);
        if (rc < 0) {
            hr_buffer_free(reading->buffer);
            return rc;
        }
        chunks->next_offset += reading->size;
        chunks->count++;
    }
    return 0;
}

int hr_chunks_next(hr_chunks *chunks, void *stream, double timeout, hr_buffer **chunk,
                   hr_report *report)
{
    if (chunks == NULL || chunk == NULL || report == NULL) {
        return hr_fail_argument("hr_chunks_next was given NULL");
    }
    *chunk = NULL;
    int rc = hr_chunks_read_ahead(chunks, stream);
    if (rc < 0 || chunks->count == 0) {
        return rc < 0 ? rc : HR_END;
    }
    struct reading oldest = chunks->readings[0];
    rc = hr_request_wait(oldest.request, timeout, report);
    if (rc != 0) {
        return rc;
    }
    if (report->nbytes < oldest.size) {
        hr_error_set(HR_ERROR_SYSTEM, ENODATA, "the file was shortened");
        return hr_fail_during("read chunks of", chunks->file->path);
    }
    hr_request_free(oldest.request);
    chunks->count--;
    for (size_t i = 0; i < chunks->count; i++) {
        chunks->readings[i] = chunks->readings[i + 1];
    }
    *chunk = oldest.buffer;
    return 0;
}

void hr_chunks_close(hr_chunks *chunks)
{
    if (chunks == NULL) {
        return;
    }
    for (size_t i = 0; i < chunks->count; i++) {
        hr_request_cancel(chunks->readings[i].request);
    }
    for (size_t i = 0; i < chunks->count; i++) {
        hr_request_wait(chunks->readings[i].request, HR_FOREVER, NULL);
        hr_request_free(chunks->readings[i].request);
        hr_buffer_free(chunks->readings[i].buffer);
    }
    hr_stock_close(chunks->stock);
    hr_override_free(chunks->override);
    hr_close(chunks->file);
    free(chunks);
}
