#include "engine/sharing.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/thread.h"

/* An opening that finds a slot takes a few microseconds, and waking a sleeper many times that. */
#define OPENING_SPIN (20 * HR_MICROSECOND)

void hr_sharing_init(struct hr_sharing *sharing)
{
    /* It is held for nanoseconds, so a brief spin beats sleeping. */
    *sharing = (struct hr_sharing){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                   .opened = PTHREAD_COND_INITIALIZER};
}

static void spin_while_opening(const struct hr_sharing *sharing)
{
    uint64_t end = sharing->is_opening ? hr_now() + OPENING_SPIN : 0;
    while (sharing->is_opening && hr_now() < end) {
        hr_relax();
    }
}

enum hr_sharing_result hr_sharing_claim(struct hr_sharing *sharing, bool may_open,
                                        uint64_t deadline, struct hr_piece *piece)
{
    enum hr_sharing_result result = HR_SHARING_NOTHING;
    spin_while_opening(sharing);
    pthread_mutex_lock(&sharing->lock);
    if (sharing->is_opening) {
        hr_cond_wait_until(&sharing->opened, &sharing->lock, deadline);
    }
    const struct hr_chunk *chunk = sharing->chunk;
    if (chunk != NULL) {
        size_t length = hr_min(chunk->piece_size, chunk->length - sharing->claimed);
        *piece = (struct hr_piece){chunk, sharing->slot, sharing->claimed, length};
        sharing->claimed += length;
        if (sharing->claimed == chunk->length) {
            sharing->chunk = NULL;
        }
        result = HR_SHARING_PIECE;
    } else if (may_open && !sharing->is_opening) {
        sharing->is_opening = true;
        result = HR_SHARING_MUST_OPEN;
    }
    pthread_mutex_unlock(&sharing->lock);
    return result;
}

void hr_sharing_open(struct hr_sharing *sharing, const struct hr_chunk *chunk, struct hr_slot *slot)
{
    if (slot != NULL) {
        slot->unfilled = chunk->length;
    }
    pthread_mutex_lock(&sharing->lock);
    sharing->chunk = chunk;
    sharing->slot = slot;
    sharing->claimed = 0;
    sharing->is_opening = false;
    pthread_mutex_unlock(&sharing->lock);
    pthread_cond_broadcast(&sharing->opened);
}
