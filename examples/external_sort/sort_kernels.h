/* Sorts one batch of records in GPU memory. */
#ifndef EXAMPLES_SORT_KERNELS_H
#define EXAMPLES_SORT_KERNELS_H

#include <stdint.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RECORD_WORDS 16

/* Its first word is its key. */
struct record {
    uint64_t words[RECORD_WORDS];
};

/* A block is this many records of a sorted run. */
#define BLOCK_RECORDS 64

cudaError_t sort_scratch_size(uint32_t count, size_t *size);

/*
 * Queues a stable sort from `input` to `output`. Unless it is NULL, `first_keys` gets the first key
 * of each block of the output.
 */
cudaError_t sort_records(const struct record *input, struct record *output, uint32_t count,
                         uint64_t *first_keys, void *scratch, size_t scratch_size,
                         cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
