/*
 * Words in pinned memory through which a stream and the host hold each other back, with no CUDA
 * call on the host's part. Steps only rise, and are compared modulo 2^32.
 */
#ifndef HR_GPU_GATES_H
#define HR_GPU_GATES_H

#include <stdatomic.h>

#include "gpu/context.h"

#define HR_GATE_COUNT 9
#define HR_NO_GATE (-1)

/* Never freed, since unpinning would wait for every stream. */
struct hr_gates {
    _Atomic uint32_t *words;
    CUdeviceptr mapped;
};

/* `gates` is zero at first. A failure sets `words` if it leaves them pinned. */
int hr_gates_create(struct hr_context *context, struct hr_gates *gates);

/*
 * Queues "the stream has reached step `mark`", then a wait until `gate` is open to `awaited`. It
 * needs the context to be entered.
 */
int hr_gates_queue(const struct hr_gates *gates, CUstream stream, uint32_t mark, int gate,
                   uint32_t awaited);

void hr_gates_open(const struct hr_gates *gates, int gate, uint32_t step);
bool hr_gates_has_reached(const struct hr_gates *gates, uint32_t mark);

#endif
