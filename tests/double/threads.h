/*
 * Enough of CUDA C to run a kernel's own source on the CPU. A block's threads are coroutines, which
 * take turns at each barrier. That checks a kernel's logic, but not a GPU's weaker memory order.
 */
#ifndef DOUBLE_THREADS_H
#define DOUBLE_THREADS_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels.h"

#define MAX_BLOCK_THREADS 256

struct coordinates {
    unsigned x;
};

extern struct coordinates threadIdx;
extern struct coordinates blockIdx;
extern struct coordinates gridDim;

/* Aborts if some threads end while others wait for them. */
void run_blocks(void (*kernel)(void), uint64_t blocks, unsigned threads);

void wait_for_block(void);
bool any_in_block(bool is_set);

/* Only whole warps may take part in these. */
void wait_for_warp(void);
uint64_t shuffle(unsigned lanes, uint64_t value, unsigned lane);
uint64_t shuffle_up(unsigned lanes, uint64_t value, unsigned distance);
uint32_t ballot(unsigned lanes, bool is_set);

static inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) {
        result |= (uint32_t)(uint8_t)(bytes >> (8 * (selectors >> (4 * i) & 7))) << (8 * i);
    }
    return result;
}

static inline uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t shift)
{
    return (uint32_t)(((uint64_t)high << 32 | low) >> (shift % 32));
}

static inline uint32_t funnel_left(uint32_t low, uint32_t high, uint32_t shift)
{
    return (uint32_t)(((uint64_t)high << 32 | low) << (shift % 32) >> 32);
}

static inline uint32_t reverse_bits(uint32_t word)
{
    word = (word >> 1 & 0x55555555) | (word & 0x55555555) << 1;
    word = (word >> 2 & 0x33333333) | (word & 0x33333333) << 2;
    return __builtin_bswap32((word >> 4 & 0x0F0F0F0F) | (word & 0x0F0F0F0F) << 4);
}

static inline int leading_zeros(uint32_t word)
{
    return word != 0 ? __builtin_clz(word) : 32;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's. */
#define __shared__ static
#define __syncthreads wait_for_block
#define __syncthreads_or any_in_block
#define __syncwarp wait_for_warp
#define __shfl_sync shuffle
#define __shfl_up_sync shuffle_up
#define __ballot_sync ballot
#define __any_sync(lanes, is_set) (ballot(lanes, is_set) != 0)
#define __byte_perm permute_bytes
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clz leading_zeros
#define __brev reverse_bits
#define __funnelshift_r funnel_right
#define __funnelshift_l funnel_left
/* NOLINTEND(bugprone-reserved-identifier) */

/* What gpu/block.cuh leaves to the compiler's side. A kernel adds itself to the known ones. */
#define HR_CONSTANT static const
#define HR_UNROLL
#define HR_NO_UNROLL
#define hr_reach(address, size) reach(address, size)
#define HR_KERNEL(name, threads, resident, Argument, argument)                                     \
    static void name(Argument argument);                                                           \
    static Argument name##_argument;                                                               \
    static void enter_##name(void)                                                                 \
    {                                                                                              \
        name(name##_argument);                                                                     \
    }                                                                                              \
    static void run_##name(const void *given, uint64_t blocks)                                     \
    {                                                                                              \
        name##_argument = *(const Argument *)given;                                                \
        run_blocks(enter_##name, blocks, threads);                                                 \
    }                                                                                              \
    __attribute__((constructor)) static void add_##name(void)                                      \
    {                                                                                              \
        static struct CUfunc_st function = {#name, run_##name, sizeof(Argument), threads, NULL};   \
        add_kernel(&function);                                                                     \
    }                                                                                              \
    static void name(Argument argument)

static inline uint32_t atomicAdd(uint32_t *word, uint32_t value)
{
    *word += value;
    return *word - value;
}

static inline void atomicXor(uint32_t *word, uint32_t value)
{
    *word ^= value;
}

static inline void atomicAnd(uint32_t *word, uint32_t value)
{
    *word &= value;
}

static inline void atomicOr(uint32_t *word, uint32_t value)
{
    *word |= value;
}

static inline void atomicMin(uint32_t *word, uint32_t value)
{
    *word = value < *word ? value : *word;
}

static inline void atomicMax(uint32_t *word, uint32_t value)
{
    *word = value > *word ? value : *word;
}

#endif
