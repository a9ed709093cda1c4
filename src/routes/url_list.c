/* Reads a list of whole files that has URLs, in batches whose files are each one part. */
#include "headrace/remote.h"
#include "routes/file_list.h"
#include "source/mirrors.h"
#include "source/probes.h"

/* Each holds its first 16 KiB. A longer list is therefore probed again, a batch at a time. */
#define BATCH_SIZE 4096

/* Of a part's files, those that are local or have a cached copy. */
#define MAX_WITH_DESCRIPTORS 32

/* The files from `first` up to `end`, and a probe for each URL among them. */
struct batch {
    size_t first;
    size_t end;
    size_t count;
    struct hr_probe probes[];
};

static int probe_batch(struct hr_transfer *transfer, struct batch *batch, size_t first)
{
    const hr_file_list *files = transfer->extents->files;
    hr_probes_clear(batch->probes, batch->count);
    *batch = (struct batch){.first = first, .end = hr_min(first + BATCH_SIZE, files->count)};
    for (size_t i = first; i < batch->end; i++) {
        if (hr_is_url(files->paths[i])) {
            batch->probes[batch->count++] = (struct hr_probe){.url = files->paths[i]};
        }
    }
    struct hr_call step;
    hr_transfer_begin_step(transfer, &step);
    int rc = hr_probes_run(&step, transfer->call->options.remote, batch->probes, batch->count);
    batch->count = rc == -ECHILD ? 0 : batch->count;
    return hr_call_end(&step, rc, NULL);
}

static int measure(struct hr_transfer *transfer, const struct hr_probe *probe, size_t index)
{
    struct hr_range *range = &transfer->extents->items[index];
    *range = (struct hr_range){0};
    if (probe->error.code == -ENOENT && transfer->extents->files->skip_missing) {
        range->offset = HR_IS_SKIPPED;
        return 0;
    }
    int rc = probe->error.code < 0 ? hr_error_restore(&probe->error)
                                   : hr_probe_size(probe, &range->length);
    return rc < 0 ? hr_file_list_blame(transfer, index) : 0;
}

int hr_url_list_measure(struct hr_transfer *transfer)
{
    const hr_file_list *files = transfer->extents->files;
    struct batch *batch = transfer->states[HR_BY_FILE_LIST] =
        calloc(1, sizeof *batch + (hr_min(files->count, BATCH_SIZE) * sizeof batch->probes[0]));
    int rc = batch != NULL ? 0 : hr_fail_no_memory();
    while (rc == 0 && batch->end < files->count) {
        rc = probe_batch(transfer, batch, batch->end);
        const struct hr_probe *probe = batch->probes;
        for (size_t i = batch->first; rc == 0 && i < batch->end; i++) {
            rc = hr_is_url(files->paths[i]) ? measure(transfer, probe++, i) : 0;
        }
    }
    return rc;
}

/* Files that are read together, and each one's place in the list. */
struct part {
    struct hr_extents extents;
    struct hr_array indices;
    unsigned with_descriptors;
};

static int add_file(struct hr_transfer *transfer, struct part *part, size_t index,
                    struct hr_probe *probe)
{
    struct hr_range range = transfer->extents->items[index];
    hr_file *file = NULL;
    uint64_t size = 0;
    int rc = probe != NULL ? hr_probe_open(probe, &file)
                           : hr_file_open(transfer->extents->files->paths[index], NULL, "r", &file);
    rc = rc != 0 ? rc : hr_file_measure(file, &size);
    rc = rc == 0 && size != range.length ? hr_file_list_fail_changed() : rc;
    rc = rc != 0 ? rc : hr_array_append(&part->indices, &index, sizeof index);
    rc = rc != 0 ? rc : hr_extents_add_source(&part->extents, file);
    if (rc != 0) {
        hr_close(file);
        return hr_file_list_blame(transfer, index);
    }
    part->with_descriptors += file->mirrors == NULL || file->mirrors->cache != NULL;
    return hr_extents_add(&part->extents, range);
}

/* Reads the part unless `rc` is an error, and frees it. */
static int finish_part(struct hr_transfer *transfer, struct part *part, int rc)
{
    struct hr_extents *extents = &part->extents;
    rc = rc < 0 || extents->count == 0 ? rc : transfer->run_part(transfer, extents);
    for (size_t i = 0; rc != -ECHILD && i < extents->source_count; i++) {
        if (rc < 0 && extents->sources[i].file == extents->failed) {
            hr_file_list_blame(transfer, ((const size_t *)part->indices.items)[i]);
        }
        hr_close(extents->sources[i].file);
    }
    hr_extents_free(extents);
    free(part->indices.items);
    return rc;
}

static int read_batch(struct hr_transfer *transfer, struct batch *batch)
{
    const struct hr_extents *whole = transfer->extents;
    struct hr_probe *next_probe = batch->probes;
    int rc = 0;
    for (size_t i = batch->first; rc == 0 && i < batch->end;) {
        struct part part = {.extents = {.buffer = whole->buffer,
                                        .buffer_size = whole->buffer_size,
                                        .memory = whole->memory}};
        for (; rc == 0 && i < batch->end && part.with_descriptors < MAX_WITH_DESCRIPTORS; i++) {
            struct hr_probe *probe = hr_is_url(whole->files->paths[i]) ? next_probe++ : NULL;
            rc = whole->items[i].length > 0 ? add_file(transfer, &part, i, probe) : 0;
        }
        rc = finish_part(transfer, &part, rc);
    }
    return rc;
}

int hr_url_list_read(struct hr_transfer *transfer)
{
    struct batch *batch = transfer->states[HR_BY_FILE_LIST];
    /* The last batch goes first, since its probes are at hand. */
    size_t last = batch->first;
    int rc = read_batch(transfer, batch);
    for (size_t first = 0; rc == 0 && first < last; first += BATCH_SIZE) {
        rc = probe_batch(transfer, batch, first);
        rc = rc < 0 ? rc : read_batch(transfer, batch);
    }
    return rc;
}

int hr_url_list_end(struct hr_transfer *transfer)
{
    struct batch *batch = transfer->states[HR_BY_FILE_LIST];
    if (batch != NULL) {
        hr_probes_clear(batch->probes, batch->count);
    }
    free(batch);
    return 0;
}
