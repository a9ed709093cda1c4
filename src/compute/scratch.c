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

/* Returns the index that a region at `*address` would have, or SIZE_MAX if there is no room. */
static size_t find_hole(const struct hr_scratch *scratch, uint64_t size, enum hr_scratch_end end,
                        uint64_t *address)
{
    const struct hr_region *taken = scratch->taken.items;
    size_t count = scratch->taken.count;
    uint64_t start = hr_align_up((uintptr_t)scratch->workspace->memory, GRAIN);
    for (size_t step = 0; step <= count; step++) {
        size_t i = end == HR_SCRATCH_LOW ? step : count - step;
        uint64_t low = i > 0 ? taken[i - 1].address + taken[i - 1].size : start;
        uint64_t high = i < count ? taken[i].address : start + scratch->size;
        high = end == HR_SCRATCH_LOW ? hr_min(high, start + (scratch->size / 2)) : high;
        if (high >= low + size) {
            *address = end == HR_SCRATCH_LOW ? low : high - size;
            return i;
        }
    }
    return SIZE_MAX;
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

int hr_scratch_take(struct hr_scratch *scratch, uint64_t size, enum hr_scratch_end end, bool must,
                    struct hr_region *region)
{
    *region = (struct hr_region){0};
    struct hr_region found = {.size = hr_align_up(hr_max(size, 1), GRAIN)};
    size_t index =
        scratch->size > 0 ? find_hole(scratch, found.size, end, &found.address) : SIZE_MAX;
    if (index == SIZE_MAX) {
        return must ? take_own(scratch, hr_max(size, 1), region) : 0;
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
    free(scratch->taken.items);
}
