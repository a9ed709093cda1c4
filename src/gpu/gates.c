#include "gpu/gates.h"

#include "base/error.h"
#include "base/pages.h"

/* The stream's mark is the first word, and each gate has a cache line of its own after it. */
#define WORDS_PER_LINE 16

static size_t word_of(int gate)
{
    return (size_t)(gate + 1) * WORDS_PER_LINE;
}

int hr_gates_create(struct hr_context *context, struct hr_gates *gates)
{
    size_t size = hr_page_size();
    void *page = hr_pages_map(size, hr_context_node(context));
    if (page == NULL) {
        return hr_fail_no_memory();
    }
    madvise(page, size, MADV_DONTFORK);
    hr_pages_touch(page, size);
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc == 0) {
        rc = HR_CUDA(cuMemHostRegister, page, size, CU_MEMHOSTREGISTER_DEVICEMAP);
        if (rc == 0) {
            gates->words = page;
            rc = HR_CUDA(cuMemHostGetDevicePointer, &gates->mapped, page, 0);
        }
        hr_context_leave(&scope);
    }
    if (gates->words == NULL) {
        hr_pages_unmap(page, size);
    }
    return rc;
}

int hr_gates_queue(const struct hr_gates *gates, CUstream stream, uint32_t mark, int gate,
                   uint32_t awaited)
{
    CUstreamBatchMemOpParams operations[] = {
        {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                        .address = gates->mapped,
                        .value = mark}},
        {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                       .address = gates->mapped + (word_of(gate) * sizeof(uint32_t)),
                       .value = awaited,
                       .flags = CU_STREAM_WAIT_VALUE_GEQ}},
    };
    return HR_CUDA(cuStreamBatchMemOp, stream, gate == HR_NO_GATE ? 1 : 2, operations, 0);
}

void hr_gates_open(const struct hr_gates *gates, int gate, uint32_t step)
{
    atomic_store(&gates->words[word_of(gate)], step);
}

bool hr_gates_has_reached(const struct hr_gates *gates, uint32_t mark)
{
    return atomic_load(&gates->words[0]) - mark <= INT32_MAX;
}
