/*
 * Parses one batch of text after another, on threads or on a GPU:
 *
 *   count -> index -> convert -> perhaps examine, and convert again -> copy_strings
 *
 * One thread at a time drives it. Errors have their cause alone.
 */
#ifndef HR_FORMATS_CSV_ENGINE_H
#define HR_FORMATS_CSV_ENGINE_H

#include "base/pool.h"
#include "formats/csv/parse/batch.h"
#include "table/table.h"

#define HR_CSV_ENDING_SIZE (1 + HR_CSV_BLOCK)

/* What stays on the device from batch to batch. */
struct hr_csv_constants {
    struct hr_csv_rules rules;
    uint8_t ending[HR_CSV_ENDING_SIZE];
};

struct hr_csv_engine {
    struct hr_copier copier; /* its copies are in order with its steps */
    const struct hr_csv_steps *steps;
    int device;
    void *stream;       /* where its work is queued; NULL for the host */
    size_t batch_bytes; /* what suits it, for a whole table and for a scan */
    size_t scan_batch_bytes;
    /* That of the file's reads, or NULL. In a group of its own, the parsing would slow them down.
     */
    struct hr_job_group *group;
    bool doubts_quotes; /* so it looks for rows that quotes may have merged */

    struct hr_csv_batch batch; /* it points to the device's memory */
    struct hr_csv_walk walk;   /* over all of the batch's text */
    struct hr_csv_findings findings;

    struct hr_block constants;
    struct hr_block index;
    struct hr_block outputs;
    struct hr_block tile_text;
};

/* What differs between engines. Those that have no result may return before their work is done. */
struct hr_csv_steps {
    /* Goes on from the state in `walk`, and sets the grid's is_ascii. */
    int (*count)(struct hr_csv_engine *engine);
    /* Sets the findings. */
    int (*index)(struct hr_csv_engine *engine);
    int (*convert)(struct hr_csv_engine *engine);
    int (*examine)(struct hr_csv_engine *engine);
    int (*copy_strings)(struct hr_csv_engine *engine);
    void (*destroy)(struct hr_csv_engine *engine);
};

int hr_csv_host_engine(unsigned threads, struct hr_csv_engine **engine);
int hr_csv_gpu_engine(int device, struct hr_csv_engine **engine);

/* Ignores NULL. */
void hr_csv_engine_close(struct hr_csv_engine *engine);

static inline int hr_csv_engine_copy(struct hr_csv_engine *engine, void *to, const void *from,
                                     size_t size)
{
    return engine->copier.copy(&engine->copier, to, from, size);
}

static inline int hr_csv_engine_wait(struct hr_csv_engine *engine)
{
    return engine->copier.wait(&engine->copier);
}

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

/* The same outputs. Those that ask for it get all the traits of their cells. */
int hr_csv_engine_examine(struct hr_csv_engine *engine, struct hr_csv_output *outputs);

/* The same outputs, now with room for their text. */
int hr_csv_engine_copy_strings(struct hr_csv_engine *engine, const struct hr_csv_output *outputs);

#endif
