#include "q4_kernels.h"

#define THREADS 256

/* The quarter of the specification's validation run, in days since 1970. */
#define JULY_1993 8582
#define OCTOBER_1993 8674

static __device__ uint64_t own_row()
{
    return ((uint64_t)blockIdx.x * blockDim.x) + threadIdx.x;
}

static __device__ bool has_place(answer *result, int64_t key, uint64_t key_limit)
{
    if ((uint64_t)key >= key_limit) {
        result->has_stray_key = 1;
    }
    return (uint64_t)key < key_limit;
}

static __global__ void mark(answer *result, unsigned *late, uint64_t key_limit, const int64_t *keys,
                            const int32_t *commits, const int32_t *receipts, uint64_t rows)
{
    uint64_t row = own_row();
    if (row < rows && commits[row] < receipts[row] && has_place(result, keys[row], key_limit)) {
        atomicOr(&late[keys[row] / 32], 1U << (keys[row] % 32));
    }
}

static __global__ void count(answer *result, const unsigned *late, uint64_t key_limit,
                             const int64_t *keys, const int32_t *dates, const char *priorities,
                             const int32_t *offsets, uint64_t rows)
{
    uint64_t row = own_row();
    if (row >= rows || dates[row] < JULY_1993 || dates[row] >= OCTOBER_1993 ||
        !has_place(result, keys[row], key_limit) ||
        ((late[keys[row] / 32] >> (keys[row] % 32)) & 1) == 0) {
        return;
    }
    const char *priority = priorities + (offsets != NULL ? offsets[row] : row * PRIORITY_LENGTH);
    int length = offsets != NULL ? offsets[row + 1] - offsets[row] : PRIORITY_LENGTH;
    unsigned char group = length > 0 ? priority[0] : 0;
    if (atomicAdd(&result->counts[group], 1ULL) == 0) {
        for (int i = 0; i < length && i < PRIORITY_LENGTH; i++) {
            result->priorities[group][i] = priority[i];
        }
    }
}

static unsigned blocks_for(uint64_t rows)
{
    return (unsigned)(rows / THREADS) + 1;
}

cudaError_t mark_late_orders(const query *q, const int64_t *keys, const int32_t *commits,
                             const int32_t *receipts, uint64_t rows)
{
    mark<<<blocks_for(rows), THREADS, 0, q->stream>>>(q->answer, q->late, q->key_limit, keys,
                                                      commits, receipts, rows);
    return cudaGetLastError();
}

cudaError_t count_late_orders(const query *q, const int64_t *keys, const int32_t *dates,
                              const char *priorities, const int32_t *offsets, uint64_t rows)
{
    count<<<blocks_for(rows), THREADS, 0, q->stream>>>(q->answer, q->late, q->key_limit, keys,
                                                       dates, priorities, offsets, rows);
    return cudaGetLastError();
}
