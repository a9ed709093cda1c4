/*
 * One source for a GPU and the host. A team does one part of one task. On a GPU it is a block of
 * threads. On the host it is a single thread, so that its sums and barriers vanish and plain loops
 * remain. Every member must reach each hr_team_ call.
 *
 * x.cu has the kernels. x.c includes compute/kernel.h and then x.cu, and names them to the queue.
 */
#ifndef HR_COMPUTE_TEAM_CUH
#define HR_COMPUTE_TEAM_CUH

#include "compute/task.h"
#include "gpu/bits.cuh"

#ifdef HR_ON_HOST

#define HR_TEAM 1U
#define HR_MEMBER 0U
#define HR_LANES 1U
#define HR_SHARED /* so what it marks lasts only as long as its function */
#define HR_CONSTANT static const
#define HR_UNROLL
#define HR_NO_UNROLL
#define hr_reach(address, size) ((void)(size), (void *)(uintptr_t)(address))
#define hr_team_sync() ((void)0)
#define hr_team_any(is_set) ((bool)(is_set))
#define hr_atomic_and(word, value) __atomic_fetch_and(word, value, __ATOMIC_RELAXED)

/* For words that only this team writes. */
#define hr_shared_or(word, value) (*(word) |= (value))

HR_INLINE uint64_t hr_team_sum(uint64_t value, uint64_t *total)
{
    *total = value;
    return 0;
}

#define HR_TASK_KERNEL(name, resident, Task, function)                                             \
    static void name(void *task, uint32_t part)                                                    \
    {                                                                                              \
        function((Task *)task, part);                                                              \
    }

#else

#include "gpu/block.cuh"

#define HR_TEAM ((uint32_t)HR_TEAM_THREADS)
#define HR_MEMBER threadIdx.x
#define HR_LANES ((uint32_t)HR_WARP)
#define HR_SHARED __shared__
#define hr_team_sync() __syncthreads()
#define hr_team_any(is_set) (__syncthreads_or(is_set) != 0)
#define hr_atomic_and(word, value) atomicAnd(word, value)
#define hr_shared_or(word, value) atomicOr(word, value)

/* The sum over the earlier members, and in `*total` over all. It is also a barrier. */
HR_INLINE uint64_t hr_team_sum(uint64_t value, uint64_t *total)
{
    return hr_block_sum(value, HR_TEAM, total);
}

HR_INLINE void *hr_find_task(struct hr_task_job job, uint32_t size, uint32_t *part)
{
    uint32_t index = blockIdx.x;
    *part = 0;
    if (job.sums != 0) {
        const uint32_t *sums = (const uint32_t *)hr_reach(job.sums, job.count * sizeof(uint32_t));
        index = hr_last_at_most(sums, job.count, blockIdx.x);
        *part = blockIdx.x - sums[index];
    }
    return hr_reach(job.tasks + ((uint64_t)index * size), size);
}

/* `function` gets a Task * and the number of its part. `resident` is as for HR_KERNEL. */
#define HR_TASK_KERNEL(name, resident, Task, function)                                             \
    HR_KERNEL(name, HR_TEAM_THREADS, resident, struct hr_task_job, job)                            \
    {                                                                                              \
        uint32_t part;                                                                             \
        void *task = hr_find_task(job, sizeof(Task), &part);                                       \
        function((Task *)task, part);                                                              \
    }

#endif

/* A team is HR_WARPS warps of HR_LANES members, for work that comes in short runs. */
#define HR_WARPS (HR_TEAM / HR_LANES)
#define HR_LANE (HR_MEMBER % HR_LANES)
#define HR_OWN_WARP (HR_MEMBER / HR_LANES)

/* Scratch memory or a unit's bytes. The double checks that they and their slack exist. */
#define HR_ARRAY(Type, address, count)                                                             \
    ((Type *)hr_reach(address, ((uint64_t)(count) * sizeof(Type)) + HR_SLACK))

/* For a loop whose loads should overlap. */
#ifdef __CUDACC__
#define HR_UNROLL_BY_4 _Pragma("unroll 4")
#else
#define HR_UNROLL_BY_4
#endif

/* For a thread that reads on alone. The address need not be valid. The host sees to it by itself.
 */
#ifdef __CUDACC__
#define hr_prefetch(address) asm volatile("prefetch.global.L1 [%0];" : : "l"(address))
#else
#define hr_prefetch(address) ((void)0)
#endif

/* Little-endian numbers at any address. They may read the aligned words around them. */
#ifdef __CUDACC__
HR_INLINE uint32_t hr_load32(const uint8_t *bytes)
{
    uint32_t skew = (uint32_t)(uintptr_t)bytes % 4;
    const uint32_t *words = (const uint32_t *)(bytes - skew);
    return __funnelshift_r(words[0], words[1], 8 * skew);
}

HR_INLINE uint64_t hr_load64(const uint8_t *bytes)
{
    uint32_t skew = (uint32_t)(uintptr_t)bytes % 4;
    const uint32_t *words = (const uint32_t *)(bytes - skew);
    return __funnelshift_r(words[0], words[1], 8 * skew) |
           (uint64_t)__funnelshift_r(words[1], words[2], 8 * skew) << 32;
}

/* The 32 bits from that one on. */
HR_INLINE uint32_t hr_load_bits(const uint8_t *bytes, uint32_t bit)
{
    uint32_t skew = (uint32_t)(uintptr_t)bytes % 4;
    const uint32_t *words = (const uint32_t *)(bytes - skew) + ((bit + (8 * skew)) / 32);
    return __funnelshift_r(words[0], words[1], bit + (8 * skew));
}

HR_INLINE uint64_t hr_swap64(uint64_t value)
{
    return (uint64_t)__byte_perm((uint32_t)value, 0, 0x0123) << 32 |
           __byte_perm((uint32_t)(value >> 32), 0, 0x0123);
}
#else
#include <string.h>

HR_INLINE uint32_t hr_load32(const uint8_t *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

HR_INLINE uint64_t hr_load64(const uint8_t *bytes)
{
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

HR_INLINE uint32_t hr_load_bits(const uint8_t *bytes, uint32_t bit)
{
    return (uint32_t)(hr_load64(bytes + (bit / 8)) >> (bit % 8));
}

HR_INLINE uint64_t hr_swap64(uint64_t value)
{
    return __builtin_bswap64(value);
}
#endif

#endif
