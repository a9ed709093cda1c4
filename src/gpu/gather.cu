/*
 * Copies many ranges between host memory and the GPU. A range that lies outside its source or its
 * destination is never copied, whatever the arrays hold by the time that they are read.
 */
#include "gather.h"

#define WARP 32
#define ALL_LANES 0xFFFFFFFFU

/* Loads that each thread has in flight, to cover the link's latency. */
#define UNROLL 4

/* A longer range would leave the block's other warps idle. */
#define MAX_WARP_RANGE 16384

struct range {
    uint64_t offset;
    uint64_t length;
    uint64_t position;
};

static __device__ uint64_t element(uint64_t array, uint64_t index, uint64_t stride)
{
    return *(const uint64_t *)(array + (index * stride));
}

/* Past the last, an empty one that fits anywhere. Negative numbers come out too large. */
static __device__ range load_range(const hr_gather &job, uint64_t index)
{
    if (index >= job.count) {
        return {job.source_start, 0, 0};
    }
    return {element(job.offsets, index, job.stride),
            job.lengths != 0 ? element(job.lengths, index, job.stride) : job.uniform_length,
            job.positions != 0 ? element(job.positions, index, job.stride) : 0};
}

static __device__ bool fits(const hr_gather &job, const range &item)
{
    return item.offset >= job.source_start && item.offset <= job.source_end &&
           item.length <= job.source_end - item.offset && item.position <= job.destination_size &&
           item.length <= job.destination_size - item.position;
}

/* The sum over this lane and those below it. */
static __device__ uint64_t running_sum(uint64_t value)
{
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        uint64_t below = __shfl_up_sync(ALL_LANES, value, distance);
        value += threadIdx.x % WARP >= distance ? below : 0;
    }
    return value;
}

/* A warp for each tile. */
extern "C" __global__ void hr_survey_ranges(hr_gather job)
{
    uint64_t index = ((uint64_t)blockIdx.x * blockDim.x) + threadIdx.x;
    range item = load_range(job, index);
    unsigned bad = __ballot_sync(ALL_LANES, !fits(job, item));
    uint64_t sum = running_sum(item.length);
    uint64_t tile = index / HR_TILE_RANGES;
    if (threadIdx.x % WARP == WARP - 1 && tile * HR_TILE_RANGES < job.count) {
        ((uint64_t *)job.tiles)[tile] = bad != 0 ? HR_TILE_IS_BAD | (__ffs(bad) - 1) : sum;
    }
}

/* Stores the bytes of `word` from `first` up to `end`. */
static __device__ void store(unsigned char *to, uint4 word, unsigned first, unsigned end)
{
    const unsigned parts[4] = {word.x, word.y, word.z, word.w};
    bool is_whole = end - first == sizeof word;
    if (is_whole && (uint64_t)to % sizeof word == 0) {
        *(uint4 *)to = word;
    } else if (is_whole && (uint64_t)to % sizeof parts[0] == 0) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            ((unsigned *)to)[i] = parts[i];
        }
    } else {
#pragma unroll
        for (unsigned i = 0; i < sizeof word; i++) {
            if (i >= first && i < end) {
                to[i] = (unsigned char)(parts[i / 4] >> (8 * (i % 4)));
            }
        }
    }
}

/* Loads are whole aligned words, side by side across threads, which is what the link wants. */
static __device__ void copy(const hr_gather &job, const range &item, unsigned thread,
                            unsigned threads)
{
    uint64_t from = job.source + (item.offset - job.source_start);
    unsigned skew = from % sizeof(uint4);
    const uint4 *words = (const uint4 *)(from - skew);
    unsigned char *to = (unsigned char *)(job.destination + item.position - skew);
    uint64_t end = skew + item.length;
    for (uint64_t base = thread; base * sizeof(uint4) < end; base += (uint64_t)threads * UNROLL) {
        uint4 loaded[UNROLL];
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++) {
            uint64_t word = base + ((uint64_t)i * threads);
            loaded[i] = word * sizeof(uint4) < end ? words[word] : uint4{};
        }
#pragma unroll
        for (unsigned i = 0; i < UNROLL; i++) {
            uint64_t at = (base + ((uint64_t)i * threads)) * sizeof(uint4);
            if (at < end) {
                store(to + at, loaded[i], at == 0 ? skew : 0,
                      end - at < sizeof(uint4) ? end - at : sizeof(uint4));
            }
        }
    }
}

/* A block for each tile. */
extern "C" __global__ void __launch_bounds__(HR_GATHER_THREADS) hr_gather_ranges(hr_gather job)
{
    __shared__ range tile[HR_TILE_RANGES];
    if (threadIdx.x < HR_TILE_RANGES) {
        range item = load_range(job, ((uint64_t)blockIdx.x * HR_TILE_RANGES) + threadIdx.x);
        if (job.positions == 0) {
            item.position =
                ((const uint64_t *)job.tiles)[blockIdx.x] + running_sum(item.length) - item.length;
        }
        item.length = fits(job, item) ? item.length : 0;
        tile[threadIdx.x] = item;
    }
    __syncthreads();
    for (unsigned i = 0; i < HR_TILE_RANGES; i++) {
        if (tile[i].length > MAX_WARP_RANGE) {
            copy(job, tile[i], threadIdx.x, HR_GATHER_THREADS);
        } else if (tile[i].length > 0 && i % (HR_GATHER_THREADS / WARP) == threadIdx.x / WARP) {
            copy(job, tile[i], threadIdx.x % WARP, WARP);
        }
    }
}

/* All blocks copy the whole source together. */
extern "C" __global__ void __launch_bounds__(HR_GATHER_THREADS) hr_copy_stretch(hr_gather job)
{
    range whole = {job.source_start, job.source_end - job.source_start, 0};
    copy(job, whole, (blockIdx.x * HR_GATHER_THREADS) + threadIdx.x, gridDim.x * HR_GATHER_THREADS);
}
