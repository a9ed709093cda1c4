/* Stands in for the one call of CUB's that the external sort makes. */
#ifndef DOUBLE_RUNTIME_DEVICE_RADIX_SORT_CUH
#define DOUBLE_RUNTIME_DEVICE_RADIX_SORT_CUH

#include <algorithm>
#include <numeric>
#include <vector>

#include "launch.hpp"

namespace cub
{

template <typename Item> struct DoubleBuffer {
    Item *halves[2];
    int selector = 0;

    DoubleBuffer(Item *current = nullptr, Item *alternate = nullptr) : halves{current, alternate}
    {
    }

    Item *Current() const
    {
        return halves[selector];
    }
};

struct DeviceRadixSort {
    /* The result is in the other half, as it may be with CUB. */
    template <typename Key, typename Value>
    static cudaError_t SortPairs(void *scratch, size_t &size, DoubleBuffer<Key> &keys,
                                 DoubleBuffer<Value> &values, uint32_t count, int = 0, int = 0,
                                 cudaStream_t stream = nullptr)
    {
        if (scratch == nullptr) {
            size = 1;
            return cudaSuccess;
        }
        const Key *old_keys = on_cpu(keys.Current());
        const Value *old_values = on_cpu(values.Current());
        keys.selector ^= 1;
        values.selector ^= 1;
        Key *new_keys = on_cpu(keys.Current());
        Value *new_values = on_cpu(values.Current());
        return queue_on(stream, [=] {
            std::vector<uint32_t> order(count);
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(),
                             [=](uint32_t a, uint32_t b) { return old_keys[a] < old_keys[b]; });
            for (uint32_t i = 0; i < count; i++) {
                new_keys[i] = old_keys[order[i]];
                new_values[i] = old_values[order[i]];
            }
        });
    }
};

} // namespace cub

#endif
