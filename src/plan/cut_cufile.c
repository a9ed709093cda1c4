/* Plans the tasks that cuFile gets. */
#include "base/error.h"
#include "plan/cutter.h"

/* A write's partial blocks get tasks of their own, since nothing may be written beside them. */
static uint64_t end_of_task(const struct hr_plan_input *input, uint64_t offset, uint64_t end)
{
    uint64_t block = input->page_size;
    uint64_t size =
        input->settings->task_size != HR_AUTO ? input->settings->task_size : HR_MAX_CHUNK;
    uint64_t cut =
        hr_min(end, hr_align_down(offset, block) + hr_max(hr_align_down(size, block), block));
    if (input->direction == HR_READ) {
        return cut;
    }
    if (offset % block != 0) {
        return hr_min(cut, hr_align_up(offset, block));
    }
    return hr_align_down(cut, block) > offset ? hr_align_down(cut, block) : cut;
}

/* Why the page cache serves a task better than cuFile, or 0. */
static hr_reasons reason_to_spare_cufile(const struct hr_cutter *cutter, uint64_t offset,
                                         uint64_t length)
{
    if (cutter->facts->cufile == HR_CUFILE_ALWAYS) {
        return 0;
    }
    if (cutter->input->direction == HR_WRITE) {
        return (offset | length) % cutter->input->page_size != 0 ? HR_BECAUSE(UNALIGNED_EDGES) : 0;
    }
    return hr_cutter_residency(cutter, offset, length) == HR_RESIDENCY_CACHED
               ? HR_BECAUSE(ALREADY_CACHED)
               : 0;
}

static hr_reasons reason_for_cufile(const struct hr_cutter *cutter)
{
    if (cutter->facts->cufile != HR_CUFILE_ALWAYS) {
        return HR_BECAUSE(GDS_POSSIBLE);
    }
    return cutter->input->settings->require_gds ? HR_BECAUSE(GDS_REQUIRED)
                                                : HR_BECAUSE(COMPAT_MODE_OFF);
}

void hr_cutter_give_to_cufile(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    chunk->kind = HR_BY_CUFILE;
    chunk->route = HR_ROUTE_CUFILE_UNVERIFIED;
    cutter->plan->reasons |= reason_for_cufile(cutter);
}

static int add_cufile_task(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    struct hr_chunk *chunk = hr_cutter_add_next(cutter, offset, end);
    if (chunk == NULL) {
        return hr_fail_no_memory();
    }
    hr_cutter_give_to_cufile(cutter, chunk);
    return 0;
}

int hr_cut_for_cufile(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    if (cutter->facts->cufile != HR_CUFILE_ALWAYS) {
        hr_cutter_choose_sizes(cutter, offset, end);
    }
    int rc = 0;
    while (rc == 0 && offset < end) {
        uint64_t cut = end_of_task(cutter->input, offset, end);
        hr_reasons reason = reason_to_spare_cufile(cutter, offset, cut - offset);
        cutter->plan->reasons |= reason;
        rc = reason != 0 ? hr_cut_local(cutter, offset, cut) : add_cufile_task(cutter, offset, cut);
        offset = cut;
    }
    return rc;
}
