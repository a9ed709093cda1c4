/*
 * Runs the examples' kernels on the driver's double, in stream order and one thread after another.
 * The build turns `kernel<<<...>>>(arguments)` into `launch(kernel, ...)(arguments)`.
 */
#ifndef DOUBLE_RUNTIME_LAUNCH_HPP
#define DOUBLE_RUNTIME_LAUNCH_HPP

#include <cstdint>
#include <functional>

#include <cuda.h>
#include <cuda_runtime_api.h>

extern "C" {
#include "double/control.h"
}

inline thread_local struct {
    unsigned x;
} threadIdx, blockIdx, blockDim;

template <typename Value> Value on_cpu(Value value)
{
    return value;
}

template <typename Value> Value *on_cpu(Value *pointer)
{
    return static_cast<Value *>(double_bytes_at(pointer));
}

inline cudaError_t queue_on(cudaStream_t stream, std::function<void()> work)
{
    auto run = [](void *argument) {
        auto *queued = static_cast<std::function<void()> *>(argument);
        (*queued)();
        delete queued;
    };
    return static_cast<cudaError_t>(cuLaunchHostFunc(stream, run, new std::function<void()>(work)));
}

template <typename... Parameters>
auto launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, size_t,
            cudaStream_t stream)
{
    return [=](Parameters... arguments) {
        auto bound = std::bind(kernel, on_cpu(arguments)...);
        queue_on(stream, [=] {
            blockDim.x = threads;
            for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
                    bound();
                }
            }
        });
    };
}

inline void atomicOr(unsigned *word, unsigned bits)
{
    *word |= bits;
}

inline unsigned long long atomicAdd(unsigned long long *word, unsigned long long value)
{
    return (*word += value) - value;
}

#endif
