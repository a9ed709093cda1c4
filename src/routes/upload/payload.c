#include "routes/upload/payload.h"

#include "base/pages.h"

#define FETCH_SPIN (100 * HR_MICROSECOND)

int hr_payload_init(struct hr_payload *payload, const struct hr_upload *upload)
{
    *payload = (struct hr_payload){.upload = upload,
                                   .starts = calloc(upload->item_count + 1, sizeof(uint64_t))};
    if (payload->starts == NULL) {
        return hr_fail_no_memory();
    }
    bool is_coded = upload->coding.read != NULL;
    for (size_t i = 0; i < upload->item_count; i++) {
        payload->starts[i] = payload->items_size;
        payload->items_size += upload->items[i].nbytes;
        if (payload->context == NULL && !is_coded) {
            payload->context = upload->items[i].context;
        }
    }
    payload->size = is_coded ? upload->coding.size : payload->items_size;
    return 0;
}

void hr_payload_clear(struct hr_payload *payload)
{
    free(payload->starts);
}

static struct hr_scatter scatter_of(const struct hr_payload_copy *copy)
{
    return hr_one_copy(true, copy->to, copy->from, copy->size);
}

static int queue_copies(const void *argument, CUstream stream)
{
    const struct hr_payload_fetch *fetch = argument;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < fetch->count; i++) {
        struct hr_scatter scatter = scatter_of(&fetch->copies[i]);
        rc = hr_scatter_work(&scatter).queue(&scatter, stream);
    }
    return rc;
}

int hr_payload_fetch_start(struct hr_payload_fetch *fetch)
{
    if (fetch->count == 0) {
        return 0;
    }
    struct hr_scatter first = scatter_of(fetch->copies);
    struct hr_stream_work work = {hr_scatter_work(&first).role, queue_copies, fetch};
    int rc = hr_fence_wait(&fetch->fence, FETCH_SPIN, HR_NEVER);
    rc = rc < 0 ? rc : hr_fence_after_work(&fetch->fence, fetch->context, work);
    fetch->count = 0;
    return rc;
}

int hr_payload_fetch_wait(struct hr_payload_fetch *fetch)
{
    fetch->count = 0;
    return hr_fence_wait(&fetch->fence, FETCH_SPIN, HR_NEVER);
}

int hr_payload_fetch_finish(struct hr_payload_fetch *fetch, int rc)
{
    rc = rc < 0 ? rc : hr_payload_fetch_start(fetch);
    int waited = hr_payload_fetch_wait(fetch);
    return waited < 0 ? waited : rc;
}

static int add_copy(struct hr_payload_fetch *fetch, struct hr_context *context,
                    struct hr_payload_copy copy)
{
    if (context == NULL) {
        return hr_copy_from_caller(copy.to, copy.from, copy.size);
    }
    bool fits = context == fetch->context && fetch->count < HR_COUNT_OF(fetch->copies);
    int rc = fits ? 0 : hr_payload_fetch_start(fetch);
    fetch->context = context;
    fetch->copies[fetch->count++] = copy;
    return rc;
}

/* The last item that starts at or before `offset`. */
static size_t item_at(const struct hr_payload *payload, uint64_t offset)
{
    size_t index = 0;
    for (size_t end = payload->upload->item_count; end - index > 1;) {
        size_t middle = index + ((end - index) / 2);
        *(payload->starts[middle] <= offset ? &index : &end) = middle;
    }
    return index;
}

int hr_payload_fetch_add(struct hr_payload_fetch *fetch, const struct hr_payload *payload,
                         uint64_t offset, char *bytes, size_t count)
{
    const struct hr_upload *upload = payload->upload;
    if (upload->coding.read != NULL) {
        return count > 0 ? upload->coding.read(upload->coding.coder, offset, bytes, count) : 0;
    }
    int rc = 0;
    for (size_t done = 0, some; rc == 0 && done < count; done += some) {
        size_t index = item_at(payload, offset + done);
        const struct hr_snapshot_item *item = &upload->items[index];
        uint64_t skipped = offset + done - payload->starts[index];
        some = hr_min(count - done, item->nbytes - skipped);
        rc = add_copy(fetch, item->context,
                      (struct hr_payload_copy){bytes + done, item->data + skipped, some});
    }
    return rc;
}
