/*
 * Enough of CUDA C to run a kernel's own source on the CPU. A block's threads are coroutines, which
 * take turns at each barrier. That checks a kernel's logic, but not a GPU's weaker memory order.
 */
#ifndef DOUBLE_THREADS_H
#define DOUBLE_THREADS_H

#include <stdbool.h>
#include <stdint.h>

#define BLOCK_THREADS 256

struct coordinates {
    unsigned x;
};

extern struct coordinates threadIdx;
extern struct coordinates blockIdx;

/* Aborts if some threads end while others wait for them. */
void run_blocks(void (*kernel)(void), uint64_t blocks);

/* Only whole warps may take part in the last two. */
void wait_for_block(void);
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

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's. */
#define __shared__ static
#define __syncthreads wait_for_block
#define __shfl_up_sync shuffle_up
#define __ballot_sync ballot
#define __byte_perm permute_bytes
#define __popc __builtin_popcount
/* NOLINTEND(bugprone-reserved-identifier) */

static inline void atomicAdd(uint32_t *word, uint32_t value)
{
    *word += value;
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
