/* The query's two steps, each on one batch of columns in GPU memory. Both only queue a kernel. */
#ifndef EXAMPLES_Q4_KERNELS_H
#define EXAMPLES_Q4_KERNELS_H

#include <stdint.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The priorities differ in their first letter, so that is their group. */
#define GROUPS 256
#define PRIORITY_LENGTH 15

struct answer {
    unsigned long long counts[GROUPS];
    char priorities[GROUPS][PRIORITY_LENGTH + 1];
    unsigned has_stray_key; /* one that the bitmap has no place for */
};

/* Both arrays start as zeros. */
struct query {
    struct answer *answer;
    unsigned *late; /* a bit for each order key */
    uint64_t key_limit;
    cudaStream_t stream;
};

cudaError_t mark_late_orders(const struct query *query, const int64_t *keys, const int32_t *commits,
                             const int32_t *receipts, uint64_t rows);

/* Without offsets, each priority takes PRIORITY_LENGTH bytes and is padded with zeros. */
cudaError_t count_late_orders(const struct query *query, const int64_t *keys, const int32_t *dates,
                              const char *priorities, const int32_t *offsets, uint64_t rows);

#ifdef __cplusplus
}
#endif

#endif
