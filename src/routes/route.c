#include "routes/route.h"

#include "base/pages.h"
#include "storage/ring.h"

extern const struct hr_route_hooks hr_file_list_route, hr_pinned_route, hr_mirrors_route,
    hr_cufile_route, hr_windows_route, hr_local_route;

const struct hr_route_hooks *const hr_routes[HR_ROUTE_KIND_COUNT] = {
    [HR_BY_FILE_LIST] = &hr_file_list_route, /* whole files, many to a slot */
    [HR_BY_PIN] = &hr_pinned_route,          /* the GPU reads a pinned file's page cache */
    [HR_BY_MIRRORS] = &hr_mirrors_route,     /* servers, the cache folder and replicas */
    [HR_BY_CUFILE] = &hr_cufile_route,       /* GPUDirect Storage */
    [HR_BY_WINDOWS] = &hr_windows_route,     /* the page cache, pinned on the fly */
    [HR_BY_LOCAL] = &hr_local_route,         /* the page cache and O_DIRECT */
};

struct hr_plan_input hr_transfer_plan_input(const struct hr_transfer *transfer)
{
    return (struct hr_plan_input){
        .direction = transfer->call->direction,
        .settings = &transfer->call->settings,
        .extents = transfer->extents,
        .first_source = (size_t)(transfer->source - transfer->extents->sources),
        .slot_size = transfer->staging.slot_size,
        .page_size = hr_page_size(),
        .threads = transfer->threads,
        .may_join = transfer->slot_ring == NULL,
    };
}

int hr_transfer_plan(struct hr_transfer *transfer)
{
    struct hr_plan_input input = hr_transfer_plan_input(transfer);
    hr_plan_free(&transfer->plan);
    transfer->next_chunk = 0;
    return hr_plan_make(&input, &transfer->plan);
}

int hr_transfer_settle_extents(struct hr_transfer *transfer, struct hr_source *source)
{
    struct hr_extents *extents = transfer->extents;
    bool is_read = transfer->call->direction == HR_READ;
    if (hr_extents_are_on_gpu(extents)) {
        int rc = hr_extents_download(extents, is_read ? source->facts.size : INT64_MAX,
                                     transfer->threads);
        if (rc < 0) {
            return rc;
        }
    }
    if (is_read) {
        hr_extents_clip(extents, source);
    } else if (hr_writes_in_order(transfer->call, source->file)) {
        /* Their indices are then no longer the caller's. */
        qsort(extents->items + source->first, source->count, sizeof *extents->items,
              hr_range_compare_offsets);
    }
    return 0;
}

int hr_transfer_reserve(const struct hr_transfer *transfer)
{
    const struct hr_source *source = transfer->source;
    uint64_t start = hr_max(source->start, source->facts.size);
    bool extends = transfer->call->direction == HR_WRITE && !transfer->extents->is_scattered &&
                   source->end > start;
    return extends && source->facts.direct_alignment != 0
               ? hr_local_reserve(&source->file->local, start, source->end - start)
               : 0;
}

void hr_transfer_fail_at(struct hr_transfer *transfer, const struct hr_source *source)
{
    if (hr_call_fail(transfer->call)) {
        transfer->extents->failed = source->file;
    }
}

void hr_transfer_fail(struct hr_transfer *transfer)
{
    if (transfer->plan.end_source - transfer->plan.first_source > 1) {
        hr_call_fail(transfer->call);
    } else {
        hr_transfer_fail_at(transfer, transfer->source);
    }
}

void hr_transfer_begin_step(const struct hr_transfer *transfer, struct hr_call *step)
{
    hr_call_begin_step(step, transfer->call,
                       transfer->has_caller && pthread_equal(pthread_self(), transfer->caller));
}

bool hr_transfer_uses_io_uring(const struct hr_transfer *transfer)
{
    return transfer->call->settings.io_uring == HR_AUTO && hr_ring_refusal_since(hr_now()) == 0;
}
