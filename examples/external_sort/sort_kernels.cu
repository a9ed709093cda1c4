/* CUB sorts only the keys and their places, and then each record is moved once. */
#include "sort_kernels.h"

#include <cub/device/device_radix_sort.cuh>

#define THREADS 256
#define ALIGNMENT 256

static __device__ uint64_t own_number()
{
    return ((uint64_t)blockIdx.x * blockDim.x) + threadIdx.x;
}

static __global__ void take_keys(const record *records, uint64_t *keys, uint32_t *places,
                                 uint32_t count)
{
    uint64_t i = own_number();
    if (i < count) {
        keys[i] = records[i].words[0];
        places[i] = (uint32_t)i;
    }
}

/* A thread for each word, so that neighbours touch neighbouring memory. */
static __global__ void gather(const record *input, const uint32_t *places, record *output,
                              uint32_t count, uint64_t *first_keys)
{
    uint64_t i = own_number() / RECORD_WORDS;
    unsigned word = own_number() % RECORD_WORDS;
    if (i < count) {
        uint64_t value = input[places[i]].words[word];
        output[i].words[word] = value;
        if (first_keys != NULL && word == 0 && i % BLOCK_RECORDS == 0) {
            first_keys[i / BLOCK_RECORDS] = value;
        }
    }
}

/* The scratch memory has two arrays each of keys and of places, and then what CUB needs. */
static size_t stride_of(uint32_t count)
{
    return ((size_t)count + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static size_t arrays_size(uint32_t count)
{
    return 2 * stride_of(count) * (sizeof(uint64_t) + sizeof(uint32_t));
}

cudaError_t sort_scratch_size(uint32_t count, size_t *size)
{
    cub::DoubleBuffer<uint64_t> keys;
    cub::DoubleBuffer<uint32_t> places;
    cudaError_t result = cub::DeviceRadixSort::SortPairs(NULL, *size, keys, places, count);
    *size += arrays_size(count);
    return result;
}

cudaError_t sort_records(const record *input, record *output, uint32_t count, uint64_t *first_keys,
                         void *scratch, size_t scratch_size, cudaStream_t stream)
{
    size_t stride = stride_of(count);
    uint64_t *key_arrays = (uint64_t *)scratch;
    uint32_t *place_arrays = (uint32_t *)(key_arrays + (2 * stride));
    cub::DoubleBuffer<uint64_t> keys(key_arrays, key_arrays + stride);
    cub::DoubleBuffer<uint32_t> places(place_arrays, place_arrays + stride);
    size_t rest = scratch_size - arrays_size(count);
    unsigned blocks = (count / THREADS) + 1;

    take_keys<<<blocks, THREADS, 0, stream>>>(input, keys.Current(), places.Current(), count);
    cudaError_t result = cub::DeviceRadixSort::SortPairs(place_arrays + (2 * stride), rest, keys,
                                                         places, count, 0, 64, stream);
    if (result != cudaSuccess) {
        return result;
    }
    gather<<<blocks * RECORD_WORDS, THREADS, 0, stream>>>(input, places.Current(), output, count,
                                                          first_keys);
    return cudaGetLastError();
}
