/* Reads tensors from an open checkpoint. */
#include <inttypes.h>
#include <string.h>

#include "base/sized.h"
#include "engine/extent_batch.h"
#include "engine/request.h"
#include "formats/tensors/block_reads.h"
#include "formats/tensors/byte_order.h"
#include "formats/tensors/selection.h"

struct read {
    const struct hr_entry *entry;
    const hr_selection *selection;
    hr_selection *own_selection; /* with its indices behind it */
    char *buffer;
    uint64_t nbytes;
    struct hr_context *context;
    bool swaps;
};

struct load {
    hr_checkpoint *checkpoint;
    bool may_pin;
    size_t count;
    struct read reads[];
};

static void free_load(struct load *load)
{
    if (load == NULL) {
        return;
    }
    for (size_t i = 0; i < load->count; i++) {
        free(load->reads[i].own_selection);
    }
    hr_checkpoint_close(load->checkpoint);
    free(load);
}

static int copy_selection(struct read *read)
{
    size_t rank = read->entry->tensor.rank;
    size_t index_count = 0;
    for (size_t i = 0; i < rank; i++) {
        index_count += read->selection[i].indices != NULL ? (size_t)read->selection[i].count : 0;
    }
    hr_selection *copy = malloc((rank * sizeof *copy) + ((index_count + 1) * sizeof(int64_t)));
    if (copy == NULL) {
        return hr_fail_no_memory();
    }
    int64_t *room = (int64_t *)(void *)(copy + rank);
    for (size_t i = 0; i < rank; i++) {
        copy[i] = read->selection[i];
        if (copy[i].indices != NULL) {
            copy[i].indices = memcpy(room, copy[i].indices, (size_t)copy[i].count * sizeof *room);
            room += copy[i].count;
        }
    }
    read->selection = read->own_selection = copy;
    return 0;
}

static int accept_read(struct hr_call *call, const hr_tensor_read *given, bool is_submit,
                       struct read *read)
{
    if ((read->entry->tensor.flags & HR_UNOPENED) != 0) {
        return hr_fail_argument("its shard has not been opened");
    }
    if ((read->entry->tensor.flags & HR_FILE_MISSING) != 0) {
        hr_fail_errno(ENOENT);
        return hr_fail_within("shard", read->entry->tensor.file);
    }
    int rc = hr_selection_check(read->entry, given->selection, &read->nbytes);
    if (rc == 0 && read->nbytes > given->capacity) {
        return hr_fail_argument("the buffer is too small: it has %zu bytes, not %" PRIu64,
                                given->capacity, read->nbytes);
    }
    if (rc == 0) {
        rc = hr_call_follow(call, given->buffer, read->nbytes, given->stream, &read->context);
    }
    read->buffer = given->buffer;
    read->selection = given->selection;
    read->swaps = (read->entry->tensor.flags & HR_BIG_ENDIAN) != 0 &&
                  (given->flags & HR_KEEP_BYTE_ORDER) == 0;
    return rc == 0 && is_submit && read->selection != NULL ? copy_selection(read) : rc;
}

/* A list of extents has one context. Entries are in the order of their bytes already. */
static int compare_reads(const void *a, const void *b)
{
    const struct read *one = a;
    const struct read *other = b;
    if (one->context != other->context) {
        return (uintptr_t)one->context < (uintptr_t)other->context ? -1 : 1;
    }
    return (one->entry > other->entry) - (one->entry < other->entry);
}

static int accept_load(struct hr_call *call, hr_checkpoint *checkpoint, const hr_tensor_read *reads,
                       size_t count, bool is_submit, struct load **accepted)
{
    if ((reads == NULL && count > 0) || count > SIZE_MAX / 2 / sizeof(struct read)) {
        return hr_fail_argument("the reads are NULL, or their count is impossible");
    }
    struct load *load = calloc(1, sizeof *load + (count * sizeof(struct read)));
    if (load == NULL) {
        return hr_fail_no_memory();
    }
    *accepted = load;
    load->checkpoint = hr_checkpoint_retain(checkpoint);
    load->may_pin = checkpoint->is_model;
    while (load->count < count) {
        hr_tensor_read given;
        int rc = hr_sized_read_at(&hr_sized_tensor_read, reads, load->count, &given);
        if (rc < 0) {
            return rc;
        }
        if ((given.flags & ~(uint64_t)(HR_KEEP_BYTE_ORDER | HR_NO_PINNING)) != 0) {
            return hr_fail_argument("a read has an unknown flag");
        }
        if (given.index >= checkpoint->entries.count) {
            return hr_fail_argument("there is no tensor %zu; it has %zu", given.index,
                                    checkpoint->entries.count);
        }
        load->may_pin = load->may_pin && (given.flags & HR_NO_PINNING) == 0;
        struct read *read = &load->reads[load->count++];
        read->entry = &hr_checkpoint_entries(checkpoint)[given.index];
        rc = accept_read(call, &given, is_submit, read);
        if (rc < 0) {
            const char *name = read->entry->tensor.name;
            return *name != '\0' ? hr_fail_within("tensor", name) : rc;
        }
    }
    qsort(load->reads, count, sizeof(struct read), compare_reads);
    return 0;
}

/* Returns one that a save has overwritten in place, or NULL. Its header no longer fits its data. */
static hr_file *find_overwritten(const struct load *load)
{
    const hr_file *last = NULL;
    for (const struct read *read = load->reads; read < load->reads + load->count; read++) {
        hr_file *file = read->entry->file;
        if (file != last && file->mirrors == NULL &&
            hr_local_check_not_overwritten(&file->local) < 0) {
            return file;
        }
        last = file;
    }
    return NULL;
}

static bool is_packed(const struct read *read)
{
    return (read->entry->tensor.flags & HR_PACKED) != 0;
}

static int add_to_batch(void *batch, struct hr_rows rows, char *address)
{
    return hr_extent_batch_add(batch, rows, address);
}

static int move_plain(struct hr_call *call, const struct load *load, const hr_file **failed)
{
    struct hr_extent_batch batch = {.call = call,
                                    .extents = {.path = load->checkpoint->path,
                                                .has_tensors = true,
                                                .is_model = load->may_pin,
                                                .working_set = load->checkpoint->size}};
    int rc = 0;
    for (const struct read *read = load->reads; rc == 0 && read < load->reads + load->count;
         read++) {
        if (read->nbytes > 0 && !is_packed(read)) {
            rc = hr_extent_batch_start_buffer(&batch, read->entry->file, read->context,
                                              read->buffer, read->nbytes);
            rc = rc < 0 ? rc
                        : hr_selection_list_rows(read->entry, read->selection, read->buffer,
                                                 add_to_batch, &batch);
        }
    }
    rc = hr_extent_batch_finish(&batch, rc);
    *failed = batch.extents.failed;
    return rc;
}

/* For the reads from `first` up to `end`, which have one context. */
static int decode_packed(struct hr_call *call, const struct load *load, const struct read *first,
                         const struct read *end, const hr_file **failed)
{
    struct hr_decoding_job job = {.codec = HR_CODEC_PACKED,
                                  .context = first->context,
                                  .path = load->checkpoint->path,
                                  .working_set = load->checkpoint->size,
                                  .is_model = load->may_pin};
    uint64_t nbytes = 0;
    for (const struct read *read = first; read < end; read++) {
        if (read->nbytes > 0 && is_packed(read)) {
            job.size += hr_block_reads_estimate(read->entry, read->selection);
            nbytes += read->nbytes;
        }
    }
    if (job.size == 0) {
        return 0;
    }
    struct hr_block_reads reads = {0};
    hr_call_scale_progress(call, job.size, nbytes);
    int rc = hr_decoding_begin(call, &job, &reads.decoding);
    for (const struct read *read = first; rc == 0 && read < end; read++) {
        if (read->nbytes > 0 && is_packed(read)) {
            rc = hr_block_reads_add(&reads, read->entry, read->selection, read->buffer);
        }
    }
    rc = hr_block_reads_finish(&reads, rc, failed);
    if (rc == 0) {
        hr_call_end_scale(call);
    }
    return rc;
}

static int move_all(struct hr_call *call, const struct load *load)
{
    const hr_file *failed;
    int rc = move_plain(call, load, &failed);
    const struct read *last = load->reads + load->count;
    for (const struct read *first = load->reads, *end = first; rc == 0 && first < last;
         first = end) {
        while (end < last && end->context == first->context) {
            end++;
        }
        rc = decode_packed(call, load, first, end, &failed);
    }
    const hr_file *overwritten =
        rc == 0 || rc == -ENODATA || rc == -EBADMSG ? find_overwritten(load) : NULL;
    failed = overwritten != NULL ? overwritten : failed;
    rc = overwritten != NULL ? -ESTALE : rc;
    return rc < 0 && load->checkpoint->is_sharded && failed != NULL
               ? hr_fail_within("shard", failed->path)
               : rc;
}

/* A complex number is two real ones. */
static size_t swap_unit(const struct hr_entry *entry)
{
    hr_dtype dtype = entry->tensor.dtype;
    return entry->bits / (dtype == HR_DTYPE_C64 || dtype == HR_DTYPE_C128 ? 16 : 8);
}

/* Frees the load. */
static int run_load(struct hr_call *call, void *argument)
{
    struct load *load = argument;
    int rc = hr_call_await_streams(call);
    if (rc == 0) {
        rc = move_all(call, load);
    }
    for (const struct read *read = load->reads; rc == 0 && read < load->reads + load->count;
         read++) {
        if (read->swaps) {
            rc = hr_swap_bytes(call, read->entry->file, read->context, read->buffer, read->nbytes,
                               swap_unit(read->entry));
        }
    }
    free_load(load);
    return rc;
}

/* It submits if `request` is not NULL. */
static int load_tensors(hr_checkpoint *checkpoint, const hr_tensor_read *reads, size_t count,
                        const hr_options *options, hr_report *report, hr_request **request)
{
    if (checkpoint == NULL) {
        return hr_fail_argument("cannot read: the checkpoint is NULL");
    }
    struct hr_call call;
    struct load *load = NULL;
    int rc = hr_call_begin(&call, HR_READ, options);
    if (rc == 0) {
        rc = hr_report_check(report);
    }
    if (rc == 0) {
        rc = accept_load(&call, checkpoint, reads, count, request != NULL, &load);
    }
    if (rc == 0 && request != NULL) {
        rc = hr_call_submit(&call, checkpoint->path, (struct hr_call_task){run_load, NULL, load},
                            request);
        if (rc == 0) {
            return 0;
        }
    }
    if (rc == 0) {
        rc = run_load(&call, load);
    } else {
        free_load(load);
    }
    return hr_call_end(&call, rc, report) < 0 ? hr_fail_during("read", checkpoint->path) : 0;
}

int hr_read_tensors(hr_checkpoint *checkpoint, const hr_tensor_read *reads, size_t count,
                    const hr_options *options, hr_report *report)
{
    return load_tensors(checkpoint, reads, count, options, report, NULL);
}

int hr_submit_read_tensors(hr_checkpoint *checkpoint, const hr_tensor_read *reads, size_t count,
                           const hr_options *options, hr_request **request)
{
    hr_request *unwanted = NULL;
    hr_request **stored = request != NULL ? request : &unwanted;
    *stored = NULL;
    int rc = load_tensors(checkpoint, reads, count, options, NULL, stored);
    hr_request_free(unwanted);
    return rc;
}
