#include "compute/scratch.h"

#include <string.h>

#define GRAIN 4096

/* Less than this is not worth asking a full device for. */
#define MIN_SIZE (4 * HR_MIB)

int hr_scratch_open(struct hr_scratch *scratch, struct hr_context *context, uint64_t size,
                    uint64_t most)
{
    *scratch = (struct hr_scratch){.context = context};
#ifndef __SANITIZE_ADDRESS__ /* which checks only what has been allocated by itself */
    int rc;
    do {
        struct hr_workspace_request request = {context, size + GRAIN, most + GRAIN, most + GRAIN};
        rc = hr_workspace_take(request, &scratch->workspace);
        size = most = size / 2;
    } while (rc == -ENOMEM && size >= MIN_SIZE);
    if (rc < 0) {
        return rc == -ENOMEM ? 0 : rc;
    }
    scratch->size = hr_align_down(scratch->workspace->size - GRAIN, GRAIN);
#else
    (void)size, (void)most;
#endif
    return 0;
}

int hr_scratch_add_loan(struct hr_scratch *scratch, struct hr_loan loan)
{
    return hr_array_append(&scratch->loans, &loan, sizeof loan);
}

/* Addresses from `low` up to `high`. */
struct area {
    uint64_t low;
    uint64_t high;
};

static struct area lent_area(const struct hr_scratch *scratch, size_t index, uint64_t rows)
{
    const struct hr_loan *loan = (const struct hr_loan *)scratch->loans.items + index;
    uint64_t high = hr_align_down(loan->address + (loan->rows * loan->width), GRAIN);
    uint64_t low = hr_align_up(loan->address + (hr_min(rows, loan->rows) * loan->width), GRAIN);
    return (struct area){hr_min(low, high), high};
}

uint64_t hr_scratch_room(const struct hr_scratch *scratch, uint64_t rows, uint64_t size)
{
    uint64_t room = scratch->size;
    for (size_t i = 0; i < scratch->loans.count; i++) {
        struct area area = lent_area(scratch, i, rows);
        room += area.high - area.low >= 2 * size ? area.high - area.low : 0;
    }
    return room;
}

/* Sets the region's address, and returns its index among those taken. SIZE_MAX for no room. */
static size_t find_hole(const struct hr_scratch *scratch, struct area area, enum hr_scratch_end end,
                        struct hr_region *region)
{
    const struct hr_region *taken = scratch->taken.items;
    size_t count = scratch->taken.count;
    for (size_t step = 0; step <= count && area.high - area.low >= region->size; step++) {
        size_t i = end == HR_SCRATCH_LOW ? step : count - step;
        uint64_t low = hr_max(area.low, i > 0 ? taken[i - 1].address + taken[i - 1].size : 0);
        uint64_t high = hr_min(area.high, i < count ? taken[i].address : UINT64_MAX);
        if (high >= low + region->size) {
            region->address = end == HR_SCRATCH_LOW ? low : high - region->size;
            return i;
        }
    }
    return SIZE_MAX;
}

static size_t find_room(const struct hr_scratch *scratch, struct hr_scratch_request request,
                        struct hr_region *region)
{
    size_t index = SIZE_MAX;
    if (scratch->size > 0) {
        uint64_t start = hr_align_up((uintptr_t)scratch->workspace->memory, GRAIN);
        uint64_t size = scratch->size / (request.end == HR_SCRATCH_LOW ? 2 : 1);
        index = find_hole(scratch, (struct area){start, start + size}, request.end, region);
    }
    for (size_t i = 0; index == SIZE_MAX && i < scratch->loans.count; i++) {
        index = find_hole(scratch, lent_area(scratch, i, request.rows), HR_SCRATCH_HIGH, region);
    }
    return index;
}

static int take_own(const struct hr_scratch *scratch, uint64_t size, struct hr_region *region)
{
    /* The host's are aligned only as malloc's are. */
    uint64_t least = size + (scratch->context == NULL ? 255 : 0);
    struct hr_workspace_request request = {scratch->context, least, least + (least / 8), 0};
    struct hr_workspace *own;
    int rc = hr_workspace_take(request, &own);
    if (rc == 0) {
        *region = (struct hr_region){hr_align_up((uintptr_t)own->memory, 256), size, own};
    }
    return rc;
}

int hr_scratch_take(struct hr_scratch *scratch, struct hr_scratch_request request,
                    struct hr_region *region)
{
    *region = (struct hr_region){0};
    struct hr_region found = {.size = hr_align_up(hr_max(request.size, 1), GRAIN)};
    size_t index = find_room(scratch, request, &found);
    if (index == SIZE_MAX) {
        return request.must ? take_own(scratch, hr_max(request.size, 1), region) : 0;
    }
    if (hr_array_add(&scratch->taken, sizeof found) == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_region *place = (struct hr_region *)scratch->taken.items + index;
    memmove(place + 1, place, (scratch->taken.count - 1 - index) * sizeof found);
    *place = *region = found;
    return 0;
}

void hr_scratch_return(struct hr_scratch *scratch, struct hr_region *region)
{
    struct hr_region *taken = scratch->taken.items;
    for (size_t i = 0; i < scratch->taken.count; i++) {
        if (taken[i].address == region->address) {
            memmove(taken + i, taken + i + 1, (--scratch->taken.count - i) * sizeof *taken);
            break;
        }
    }
    hr_workspace_return(region->own);
    *region = (struct hr_region){0};
}

void hr_scratch_close(struct hr_scratch *scratch)
{
    hr_workspace_return(scratch->workspace);
    free(scratch->loans.items);
    free(scratch->taken.items);
}
