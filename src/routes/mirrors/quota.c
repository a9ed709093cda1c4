#include "routes/mirrors/quota.h"

#include "base/clock.h"
#include "remote/http/client.h"

/* A longer request would gain nothing, and a longer turn would delay progress and cancellation. */
#define MAX_CLAIM (32 * HR_MIB)
#define MEMORY_CLAIM (4 * HR_MIB)

/* At 100 MB/s each, these are more than a thread can take, and more would only cost it time. */
#define REQUESTS_PER_THREAD 32

/* One keeps a disk busy while the next is planned. */
#define FILE_DEPTH 2

/* A replica may owe this much, and what it delivers in this long, in up to this many requests. */
#define BASE_CREDIT (4 * HR_MIB)
#define HORIZON 0.25
#define REQUESTS_PER_CREDIT 32

/* A rate from earlier reads counts as this many seconds of measurement, until it is this old. */
#define KNOWN_RATE_WEIGHT 0.05
#define KNOWN_RATE_LIFE (10 * HR_SECOND)

/* A replica is not worth waiting for beside one that is this many times as fast. */
#define OUTCLASSED 8

unsigned hr_mirror_depth(const struct hr_transfer *transfer, const struct hr_mirror *mirror)
{
    switch (mirror->kind) {
    case HR_MIRROR_MEMORY:
        return transfer->threads;
    case HR_MIRROR_REMOTE:
        return mirror->object->ignores_ranges ? 1 : hr_connection_limit(&transfer->call->settings);
    case HR_MIRROR_ABSENT:
        return 0;
    default:
        return FILE_DEPTH;
    }
}

struct hr_mirror_share hr_quota_recall(const struct hr_transfer *transfer,
                                       const struct hr_mirror *mirror)
{
    uint64_t now = hr_now();
    unsigned depth = hr_mirror_depth(transfer, mirror);
    unsigned tolerated = mirror->tolerated;
    struct hr_mirror_share share = {
        .state = now < mirror->dropped_until ? HR_MIRROR_RESTING : HR_MIRROR_ACTIVE,
        .limit = tolerated > 0 && tolerated < depth ? tolerated : depth,
        .most = depth,
        .known_rate = now < mirror->measured_at + KNOWN_RATE_LIFE ? mirror->rate : 0};
    share.state = mirror->kind == HR_MIRROR_ABSENT ? HR_MIRROR_FAILED : share.state;
    return share;
}

/* In bytes a second, or 0 if nothing is known. */
static double rate_of(const struct hr_mirror_share *share, uint64_t now)
{
    uint64_t busy = share->busy_time + (share->claims > 0 ? now - share->busy_since : 0);
    double weight = share->known_rate > 0 ? KNOWN_RATE_WEIGHT : 0;
    return ((double)share->received + ((double)share->known_rate * weight)) /
           (((double)(busy + 1) / (double)HR_SECOND) + weight);
}

void hr_quota_remember(const struct hr_mirror_share *share, struct hr_mirror *mirror)
{
    if (share->received == 0) {
        return;
    }
    mirror->tolerated = share->limit < share->most ? share->limit : 0;
    /* A quick small read shows only latency. */
    if (share->received >= HR_MIB || share->busy_time > HR_SECOND / 4) {
        uint64_t now = hr_now();
        mirror->rate = (uint64_t)rate_of(share, now);
        mirror->measured_at = now;
    }
}

/* A server that ignores ranges always starts from the first byte, so it is a last resort. */
static bool should_stand_by(const struct hr_dispatch *dispatch, size_t index)
{
    const struct hr_mirror *items = dispatch->mirrors->items;
    if (items[index].kind != HR_MIRROR_REMOTE || !items[index].object->ignores_ranges ||
        !dispatch->mirrors->are_replicas) {
        return false;
    }
    for (size_t i = 0; i < dispatch->mirrors->count; i++) {
        bool is_better = items[i].object == NULL || !items[i].object->ignores_ranges || i < index;
        if (dispatch->shares[i].state == HR_MIRROR_ACTIVE && is_better) {
            return true;
        }
    }
    return false;
}

static bool is_available(const struct hr_dispatch *dispatch, size_t index, uint64_t now)
{
    const struct hr_mirror_share *share = &dispatch->shares[index];
    return share->state == HR_MIRROR_ACTIVE && now >= share->paused_until &&
           !should_stand_by(dispatch, index);
}

/* A lone chunk goes to the nearest kind of mirror, and there to any that is not far slower. */
static bool suits_lone_chunk(const struct hr_dispatch *dispatch, size_t index, uint64_t now)
{
    const struct hr_mirror *items = dispatch->mirrors->items;
    uint64_t rate = dispatch->shares[index].known_rate;
    for (size_t i = 0; rate > 0 && i < dispatch->mirrors->count; i++) {
        if (items[i].kind == items[index].kind && is_available(dispatch, i, now) &&
            dispatch->shares[i].known_rate > OUTCLASSED * rate) {
            return false;
        }
    }
    return true;
}

uint64_t hr_quota_bytes_left(const struct hr_dispatch *dispatch)
{
    uint64_t left = dispatch->unclaimed;
    for (size_t i = 0; i < dispatch->mirrors->count; i++) {
        left += dispatch->shares[i].owed;
    }
    return left;
}

/* How much a replica may owe. The fastest is never left idle, so that every chunk finds a taker. */
static uint64_t credit_of(const struct hr_dispatch *dispatch, const struct hr_mirror_share *own,
                          uint64_t next_chunk, uint64_t now)
{
    double rate = rate_of(own, now);
    double sum = 0;
    bool is_fastest = true;
    for (size_t i = 0; i < dispatch->mirrors->count; i++) {
        const struct hr_mirror_share *share = &dispatch->shares[i];
        double other = is_available(dispatch, i, now) ? rate_of(share, now) : 0;
        sum += other;
        is_fastest &= other <= rate;
    }
    if (rate == 0) {
        return BASE_CREDIT;
    }
    /* Its first bytes may come in a burst, so its credit also grows no faster than its record. */
    uint64_t record = hr_max(own->received, (uint64_t)((double)own->known_rate * HORIZON));
    uint64_t soon = BASE_CREDIT + hr_min((uint64_t)(rate * HORIZON), record);
    uint64_t left = hr_quota_bytes_left(dispatch);
    return hr_min(soon, (uint64_t)((double)left * (rate / sum)) + (is_fastest ? next_chunk : 0));
}

static uint64_t request_size(const struct hr_dispatch *dispatch,
                             const struct hr_mirror_share *share)
{
    uint64_t task_size = dispatch->transfer->call->settings.task_size;
    /* Toward the end they shrink, so that the connections finish together. */
    uint64_t tail = (dispatch->unclaimed + share->owed) / ((uint64_t)share->claims + 1);
    uint64_t count =
        hr_min(share->most, (uint64_t)dispatch->transfer->threads * REQUESTS_PER_THREAD);
    return task_size != HR_AUTO
               ? task_size
               : hr_clamp(hr_min(hr_divide_up(dispatch->total, count), tail), HR_MIB, MAX_CLAIM);
}

uint64_t hr_quota_of(const struct hr_dispatch *dispatch, size_t index, uint64_t next_chunk,
                     uint64_t now)
{
    const struct hr_mirror *mirror = &dispatch->mirrors->items[index];
    const struct hr_mirror_share *share = &dispatch->shares[index];
    if (share->claims >= share->limit || !is_available(dispatch, index, now)) {
        return 0;
    }
    bool is_remote = mirror->kind == HR_MIRROR_REMOTE;
    uint64_t size = mirror->kind == HR_MIRROR_MEMORY ? MEMORY_CLAIM : MAX_CLAIM;
    if (is_remote) {
        size = mirror->object->ignores_ranges ? UINT64_MAX : request_size(dispatch, share);
    }
    if (!dispatch->mirrors->are_replicas || size == UINT64_MAX) {
        return size;
    }
    if (dispatch->transfer->plan.chunk_count == 1) {
        return suits_lone_chunk(dispatch, index, now) ? size : 0;
    }
    uint64_t credit = credit_of(dispatch, share, next_chunk, now);
    uint64_t portion = hr_max(credit / hr_min(share->most, REQUESTS_PER_CREDIT), HR_MIB);
    return credit < share->owed + next_chunk ? 0
                                             : hr_min(hr_min(size, portion), credit - share->owed);
}

bool hr_quota_is_forfeit(const struct hr_dispatch *dispatch, size_t index, bool is_silent)
{
    const struct hr_mirror_share *own = &dispatch->shares[index];
    uint64_t now = hr_now();
    bool is_forfeit = own->state != HR_MIRROR_ACTIVE;
    for (size_t i = 0; dispatch->mirrors->are_replicas && i < dispatch->mirrors->count; i++) {
        const struct hr_mirror_share *other = &dispatch->shares[i];
        double rate = rate_of(other, now);
        bool may_be_faster =
            is_available(dispatch, i, now) && (rate == 0 || rate > OUTCLASSED * rate_of(own, now));
        is_forfeit |=
            other->state == HR_MIRROR_ACTIVE && other->claims == 0 && (is_silent || may_be_faster);
    }
    return is_forfeit;
}
