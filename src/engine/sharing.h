/*
 * Lets several threads read one chunk, a piece each. The link wants large copies, but a slot
 * per thread would then overflow the CPU's cache and slow every thread's read.
 *
 * At most one chunk is open, which means that it has unclaimed pieces. Whoever opens it must go on
 * claiming until it no longer is, so that a slot is never held with nobody working on it.
 */
#ifndef HR_ENGINE_SHARING_H
#define HR_ENGINE_SHARING_H

#include <pthread.h>
#include <stdatomic.h>

#include "routes/route.h"

struct hr_sharing {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    atomic_bool is_opening; /* one thread is getting the next chunk and its slot */
    const struct hr_chunk *_Atomic chunk;
    struct hr_slot *slot;
    size_t claimed;
};

enum hr_sharing_result {
    HR_SHARING_NOTHING,
    HR_SHARING_PIECE,
    HR_SHARING_MUST_OPEN, /* the caller must now call hr_sharing_open */
};

void hr_sharing_init(struct hr_sharing *sharing);

/* Waits up to `deadline` for another thread's opening. Gives MUST_OPEN only if `may_open`. */
enum hr_sharing_result hr_sharing_claim(struct hr_sharing *sharing, bool may_open,
                                        uint64_t deadline, struct hr_piece *piece);

/* `chunk` is NULL if there turned out to be nothing to share. */
void hr_sharing_open(struct hr_sharing *sharing, const struct hr_chunk *chunk,
                     struct hr_slot *slot);

static inline bool hr_sharing_is_open(const struct hr_sharing *sharing,
                                      const struct hr_chunk *chunk)
{
    return chunk != NULL && atomic_load(&sharing->chunk) == chunk;
}

/* Whether there are pieces to claim, or are about to be. */
static inline bool hr_sharing_has_work(const struct hr_sharing *sharing)
{
    return atomic_load(&sharing->is_opening) || atomic_load(&sharing->chunk) != NULL;
}

#endif
