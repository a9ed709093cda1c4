/*
 * What the threads of a block do together. Kernels that use this are also valid C, which is how the
 * driver's test double and the fuzzer run them. Every thread of the block must make each call.
 */
#ifndef HR_GPU_BLOCK_CUH
#define HR_GPU_BLOCK_CUH

#include "gpu/bits.cuh"

#define HR_WARP 32
#define HR_ALL_LANES 0xFFFFFFFFU
#define HR_MAX_WARPS 32

#ifdef __CUDACC__
/* `resident` blocks should fit on a multiprocessor, if its threads allow. */
#if __CUDA_ARCH__ == 750
#define HR_RESIDENT(threads, resident)                                                             \
    ((threads) * (resident) > 1024 ? 1024 / (threads) : (resident))
#else
#define HR_RESIDENT(threads, resident)                                                             \
    ((threads) * (resident) > 1536 ? 1536 / (threads) : (resident))
#endif
#define HR_KERNEL(name, threads, resident, Argument, argument)                                     \
    extern "C" __global__ void __launch_bounds__(threads, HR_RESIDENT(threads, resident))          \
        name(const Argument argument)
#define HR_CONSTANT static __device__ const
#define HR_UNROLL _Pragma("unroll")
#define HR_NO_UNROLL _Pragma("unroll 1")

/* The pointer for `size` bytes of GPU memory. The double checks them, and keeps them elsewhere. */
HR_INLINE void *hr_reach(uint64_t address, uint64_t size)
{
    void *pointer = (void *)address;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}
#endif

/* The sum over this lane and the earlier ones. Only the warp takes part. */
HR_INLINE uint64_t hr_warp_sum(uint64_t value)
{
    HR_UNROLL
    for (unsigned distance = 1; distance < HR_WARP; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(HR_ALL_LANES, value, distance);
        value += threadIdx.x % HR_WARP >= distance ? earlier : 0;
    }
    return value;
}

/* The sum over the earlier threads, and in `*total` over all. It is also a barrier. */
HR_INLINE uint64_t hr_block_sum(uint64_t value, unsigned threads, uint64_t *total)
{
    __shared__ uint64_t warp_sums[HR_MAX_WARPS];
    uint64_t sum = hr_warp_sum(value);
    if (threadIdx.x % HR_WARP == HR_WARP - 1) {
        warp_sums[threadIdx.x / HR_WARP] = sum;
    }
    __syncthreads();
    *total = 0;
    HR_UNROLL
    for (unsigned warp = 0; warp < threads / HR_WARP; warp++) {
        sum += warp == threadIdx.x / HR_WARP ? *total : 0;
        *total += warp_sums[warp];
    }
    __syncthreads();
    return sum - value;
}

#endif
