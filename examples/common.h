/* What the two analytics examples share. Being programs, they exit at the first failure. */
#ifndef EXAMPLES_COMMON_H
#define EXAMPLES_COMMON_H

#include <cuda_runtime_api.h>

#include <headrace/io.h>

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Pass on a result that is no failure. */
int must(int headrace_result);
void *must_have(void *memory);

void must_cuda(cudaError_t result);

/* Waits for a request, which must have moved `size` bytes, and frees it. */
void finish_whole(hr_request *request, size_t size);

double seconds_now(void);

/* Makes GPU 0 ready, which takes longer than the work and is no part of it. */
cudaStream_t start_gpu(void);

/* The most GPU memory that has been in use at any call, beyond what was at the first. */
size_t watch_gpu_memory(void);

/* The baselines' way: allocate host memory, read or write with it, copy, and free it. */
void read_the_usual_way(int fd, void *on_gpu, size_t size, uint64_t offset);
void write_the_usual_way(int fd, const void *on_gpu, size_t size, uint64_t offset);

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline uint64_t smaller(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

#endif
