/*
 * The first pass sorts each batch into a run. The second is planned from the first key of each of
 * the runs' blocks, so it needs no search in the data, and equal keys cannot overfill a batch.
 *
 * Put the blocks in the order of those keys, and take the first n. A record outside them is no less
 * than the first key of the next, and only each run's last block among them can reach that key. So
 * once sorted, they start with the output's first n - runs blocks.
 */
#include <stdlib.h>

#include "sort.h"

struct block {
    uint64_t first_key;
    uint64_t number;
};

static struct pass new_pass(size_t count, size_t ranges)
{
    struct pass pass = {must_have(calloc(count + 1, sizeof *pass.steps)), count};
    for (size_t i = 0; i < count; i++) {
        pass.steps[i].offsets = must_have(calloc(ranges, sizeof(int64_t)));
        pass.steps[i].sizes = must_have(calloc(ranges, sizeof(int64_t)));
    }
    return pass;
}

void free_pass(struct pass pass)
{
    for (size_t i = 0; i < pass.count; i++) {
        free(pass.steps[i].offsets);
        free(pass.steps[i].sizes);
    }
    free(pass.steps);
}

static void add_range(struct step *step, uint64_t first, uint64_t end)
{
    if (first < end) {
        step->offsets[step->range_count] = (int64_t)(first * sizeof(struct record));
        step->sizes[step->range_count++] = (int64_t)((end - first) * sizeof(struct record));
        step->count += (uint32_t)(end - first);
    }
}

struct pass plan_runs(uint64_t records, uint32_t batch)
{
    struct pass pass = new_pass(divide_up(records, batch), 1);
    for (size_t i = 0; i < pass.count; i++) {
        struct step *step = &pass.steps[i];
        step->position = i * batch;
        add_range(step, step->position, smaller(step->position + batch, records));
        step->kept = step->count;
    }
    return pass;
}

bool can_merge(uint64_t records, uint32_t batch)
{
    return batch > 0 && batch / BLOCK_RECORDS >= 4 * divide_up(records, batch);
}

/* Ties go by place, as they do in a stable sort of the runs one after another. */
static int compare_blocks(const void *one, const void *other)
{
    const struct block *first = one;
    const struct block *second = other;
    if (first->first_key != second->first_key) {
        return first->first_key < second->first_key ? -1 : 1;
    }
    return (first->number > second->number) - (first->number < second->number);
}

/* How many blocks of each run are among the first `count` in the order. */
struct front {
    uint64_t count;
    uint64_t *by_run;
};

static void advance(struct front *front, const struct block *order, uint64_t count,
                    uint64_t run_blocks)
{
    for (; front->count < count; front->count++) {
        front->by_run[order[front->count].number / run_blocks]++;
    }
}

struct pass plan_merge(uint64_t records, uint32_t batch, const uint64_t *first_keys)
{
    uint64_t blocks = divide_up(records, BLOCK_RECORDS);
    uint64_t runs = divide_up(records, batch);
    uint64_t run_blocks = batch / BLOCK_RECORDS;
    uint64_t stride = run_blocks - (2 * runs);
    struct block *order = must_have(calloc(blocks + 1, sizeof *order));
    for (uint64_t i = 0; i < blocks; i++) {
        order[i] = (struct block){first_keys[i], i};
    }
    qsort(order, blocks, sizeof *order, compare_blocks);

    struct pass pass = new_pass(divide_up(blocks, stride), runs);
    struct front written = {0, must_have(calloc(runs + 1, sizeof(uint64_t)))};
    struct front needed = {0, must_have(calloc(runs + 1, sizeof(uint64_t)))};
    for (size_t i = 0; i < pass.count; i++) {
        struct step *step = &pass.steps[i];
        advance(&written, order, i * stride, run_blocks);
        advance(&needed, order, smaller(((i + 1) * stride) + runs, blocks), run_blocks);
        step->position = i * stride * BLOCK_RECORDS;
        step->kept = (uint32_t)smaller(stride * BLOCK_RECORDS, records - step->position);
        uint64_t passed = 0;
        for (uint64_t run = 0; run < runs; run++) {
            /* A block is wholly in the output so far if the next in its run is in `written`. */
            uint64_t done = (written.by_run[run] - (written.by_run[run] > 0)) * BLOCK_RECORDS;
            add_range(step, (run * batch) + done,
                      smaller((run * batch) + (needed.by_run[run] * BLOCK_RECORDS), records));
            passed += done;
        }
        step->dropped = (uint32_t)(step->position - passed);
    }
    free(order);
    free(written.by_run);
    free(needed.by_run);
    return pass;
}
