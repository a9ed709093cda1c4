#include "columnar/bulk.h"
#include "compute/team.cuh"

HR_INLINE void do_bulk(const struct hr_bulk *given, uint32_t part)
{
    const struct hr_bulk task = *given;
    uint64_t first = (uint64_t)part * HR_BULK_PART;
    uint64_t count = task.words - first < HR_BULK_PART ? task.words - first : HR_BULK_PART;
    uint64_t width = task.kind == HR_BULK_WIDEN ? sizeof(uint64_t) : sizeof(uint32_t);
    void *to = hr_reach(task.to + (first * width), count * width);
    if (task.kind == HR_BULK_ONES) {
        for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
            ((uint32_t *)to)[i] = UINT32_MAX;
        }
        return;
    }
    const uint32_t *from = (const uint32_t *)hr_reach(task.from + (first * sizeof(uint32_t)),
                                                      count * sizeof(uint32_t));
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        if (task.kind == HR_BULK_WIDEN) {
            ((uint64_t *)to)[i] = from[i];
        } else {
            ((uint32_t *)to)[i] = from[i];
        }
    }
}

HR_TASK_KERNEL(hr_do_bulk, 6, struct hr_bulk, do_bulk)
