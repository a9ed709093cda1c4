/*
 * Parses one batch of text after another, on threads or on a GPU:
 *
 *   count -> index -> convert, again after any change of types -> copy_strings
 *
 * One thread at a time drives it. Errors have their cause alone.
 */
#ifndef HR_CSV_ENGINE_H
#define HR_CSV_ENGINE_H

#include "base/pool.h"
#include "csv/block.h"
#include "csv/parse/batch.h"

#define HR_CSV_ENDING_SIZE (1 + HR_CSV_BLOCK)

/* What stays on the device from batch to batch. */
struct hr_csv_constants {
    struct hr_csv_rules rules;
    uint8_t ending[HR_CSV_ENDING_SIZE];
};

struct hr_csv_engine {
    const struct hr_csv_steps *steps;
    int device;
    void *stream;       /* where its work is queued; NULL for the host */
    size_t batch_bytes; /* what suits it, for a whole table and for a scan */
    size_t scan_batch_bytes;

    struct hr_csv_batch batch; /* it points to the device's memory */
    struct hr_csv_walk walk;   /* over all of the batch's text */

    struct hr_block constants;
    struct hr_block index;
    struct hr_block outputs;
    struct hr_block tile_text;
};

/* What differs between engines. Those that have no result may return before their work is done. */
struct hr_csv_steps {
    /* Between any of the host's memory and the device's. */
    int (*copy)(struct hr_csv_engine *engine, void *to, const void *from, size_t size);
    int (*wait)(struct hr_csv_engine *engine);
    /* Goes on from the state in `walk`, and sets the grid's is_ascii. */
    int (*count)(struct hr_csv_engine *engine);
    int (*index)(struct hr_csv_engine *engine, uint32_t *first_unsound);
    int (*convert)(struct hr_csv_engine *engine);
    int (*copy_strings)(struct hr_csv_engine *engine);
    void (*destroy)(struct hr_csv_engine *engine);
};

int hr_csv_host_engine(struct hr_job_group *group, unsigned threads, struct hr_csv_engine **engine);
int hr_csv_gpu_engine(int device, struct hr_csv_engine **engine);

/* Ignores NULL. */
void hr_csv_engine_close(struct hr_csv_engine *engine);

/* A copy that has ended when it returns, as one to or from the host must have. */
int hr_csv_engine_transfer(struct hr_csv_engine *engine, void *to, const void *from, size_t size);

int hr_csv_engine_set_rules(struct hr_csv_engine *engine, const struct hr_csv_rules *rules);

/* Queues a line end and a block of zeros for `at`, on the device. The rules must be set. */
int hr_csv_engine_end_text(struct hr_csv_engine *engine, uint8_t *at);

/* `text` is in a block on the device, and stays there until the next count. */
int hr_csv_engine_count(struct hr_csv_engine *engine, const uint8_t *text, uint32_t size,
                        enum hr_csv_state state);

/* The grid then has the rows before the first that is not sound, which are all if none is. */
int hr_csv_engine_index(struct hr_csv_engine *engine);

/* `outputs` are in host memory, and get their results. */
int hr_csv_engine_convert(struct hr_csv_engine *engine, struct hr_csv_output *outputs, size_t count,
                          uint64_t first_row);

/* The same outputs, now with room for their text. */
int hr_csv_engine_copy_strings(struct hr_csv_engine *engine, const struct hr_csv_output *outputs);

#endif
