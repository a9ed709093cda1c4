#include "staging/slot_ring.h"

#include "base/arith.h"

#define STEP_SPIN (100 * HR_MICROSECOND)

bool hr_slot_ring_await_step(const struct hr_slot_ring *ring, uint32_t step,
                             enum hr_patience patience, uint64_t deadline)
{
    const struct hr_stream_queue *queue = ring->queue;
    uint64_t start = hr_now();
    for (uint64_t now = start; !hr_gates_has_reached(&queue->gates, step); now = hr_now()) {
        if (queue->is_broken) {
            hr_error_restore(&queue->failure);
            hr_call_fail(ring->call);
            return false;
        }
        if (now >= deadline || (patience == HR_WHILE_RUNNING && !hr_call_is_running(ring->call))) {
            return false;
        }
        if (now - start < STEP_SPIN) {
            hr_relax();
        } else {
            hr_sleep(hr_fence_poll_interval(now - start));
        }
    }
    return true;
}

struct hr_slot *hr_slot_ring_await(const struct hr_slot_ring *ring, size_t chunk, uint64_t deadline)
{
    size_t copies =
        ring->call->direction == HR_WRITE ? chunk + 1 : chunk + 1 - hr_min(chunk + 1, ring->size);
    return hr_slot_ring_await_step(ring, ring->first_step + (uint32_t)copies, HR_WHILE_RUNNING,
                                   deadline)
               ? ring->slots[chunk % ring->size]
               : NULL;
}

void hr_slot_ring_pass(const struct hr_slot_ring *ring, size_t chunk)
{
    ring->queue->last_progress = hr_coarse_now();
    hr_gates_open(&ring->queue->gates, (int)(chunk % ring->size),
                  ring->first_step + (uint32_t)chunk);
}
