#include "common.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

int must(int headrace_result)
{
    if (headrace_result < 0) {
        die("%s", hr_last_error()->message);
    }
    return headrace_result;
}

void *must_have(void *memory)
{
    if (memory == NULL) {
        die("out of memory");
    }
    return memory;
}

void must_cuda(cudaError_t result)
{
    if (result != cudaSuccess) {
        die("CUDA failed: %s", cudaGetErrorString(result));
    }
}

void finish_whole(hr_request *request, size_t size)
{
    hr_report report = HR_REPORT_INIT;
    must(hr_request_wait(request, HR_FOREVER, &report));
    if (report.nbytes < size) {
        die("a file ends early");
    }
    hr_request_free(request);
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

cudaStream_t start_gpu(void)
{
    cudaStream_t stream;
    must_cuda(cudaSetDevice(0));
    must_cuda(cudaStreamCreate(&stream));
    watch_gpu_memory();
    return stream;
}

size_t watch_gpu_memory(void)
{
    static size_t first_free;
    static size_t least_free = SIZE_MAX;
    size_t free_now;
    size_t total;
    must_cuda(cudaMemGetInfo(&free_now, &total));
    first_free = first_free > 0 ? first_free : free_now;
    least_free = free_now < least_free ? free_now : least_free;
    return first_free - least_free;
}

static size_t progress_of(ssize_t moved)
{
    if (moved <= 0) {
        die("the baseline's I/O failed: %s", moved < 0 ? strerror(errno) : "the file ends early");
    }
    return (size_t)moved;
}

void read_the_usual_way(int fd, void *on_gpu, size_t size, uint64_t offset)
{
    char *host = must_have(malloc(size + 1));
    for (size_t done = 0; done < size;) {
        done += progress_of(pread(fd, host + done, size - done, (off_t)(offset + done)));
    }
    must_cuda(cudaMemcpy(on_gpu, host, size, cudaMemcpyHostToDevice));
    free(host);
}

void write_the_usual_way(int fd, const void *on_gpu, size_t size, uint64_t offset)
{
    char *host = must_have(malloc(size + 1));
    must_cuda(cudaMemcpy(host, on_gpu, size, cudaMemcpyDeviceToHost));
    for (size_t done = 0; done < size;) {
        done += progress_of(pwrite(fd, host + done, size - done, (off_t)(offset + done)));
    }
    free(host);
}
