/* What the hardware can do without Headrace's engine, in GB/s. 0 means that it does not apply. */
#ifndef HEADRACE_CLI_CEILINGS_H
#define HEADRACE_CLI_CEILINGS_H

#include "cli.h"

/* Plain CUDA copies between pinned memory and `size` bytes at `gpu_memory`, which it overwrites. */
enum status measure_link(void *gpu_memory, uint64_t size, double *to_gpu, double *from_gpu);

/* O_DIRECT on threads over the file's first `size` bytes, at the best of several queue depths. */
enum status measure_raw_read(int fd, uint64_t size, double *rate);

/* The same for writing a new file in `folder` and syncing it. */
enum status measure_raw_write(const char *folder, uint64_t size, double *rate);

#endif
