/* The engine for the host: threads share slices of the text, and then tiles of the columns. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "formats/csv/engine.h"
#include "formats/csv/host_tiles.h"
#include "formats/csv/lines.h"
#include "formats/csv/walker.h"

#define MAX_SLICES 256
#define LEAST_SLICE (64 * HR_KIB)
#define COPY_GRAIN (256 * HR_KIB)
#define ROW_GRAIN 4096

/* A thread's tiles come from the same rows, so that their text stays in its cache. */
#define TILE_GRAIN 32

/* So many threads can share a column's pages. */
#define TOUCHES_A_COLUMN 4

/* It starts just after a line end, so it nearly always starts between rows. */
struct slice {
    uint32_t start;
    uint32_t end;
    struct hr_csv_walk walk; /* its own counts, and then those of all before it */
    struct hr_csv_events *events;
    bool is_ascii;
};

struct host_engine {
    struct hr_csv_engine engine;
    struct hr_job_group group;
    unsigned threads;
    struct slice slices[MAX_SLICES];
    size_t slice_count;
    struct hr_block events;
};

static struct host_engine *host_of(struct hr_csv_engine *engine)
{
    return (struct host_engine *)engine;
}

static void share(struct hr_csv_engine *engine, struct hr_loop loop)
{
    struct host_engine *host = host_of(engine);
    hr_parallel_for(&loop, engine->group != NULL ? engine->group : &host->group, host->threads);
}

struct copy {
    char *to;
    const char *from;
};

static bool copy_part(void *argument, size_t first, size_t end)
{
    const struct copy *copy = argument;
    memcpy(copy->to + first, copy->from + first, end - first);
    return true;
}

static int copy_bytes(struct hr_copier *copier, void *to, const void *from, size_t size)
{
    share((struct hr_csv_engine *)copier,
          (struct hr_loop){copy_part, &(struct copy){to, from}, size, COPY_GRAIN});
    return 0;
}

static int wait_for_nothing(struct hr_copier *copier)
{
    (void)copier;
    return 0;
}

static int cut_slices(struct host_engine *host)
{
    const struct hr_csv_grid *grid = &host->engine.batch.grid;
    uint64_t least = hr_max(LEAST_SLICE, hr_divide_up(grid->size, MAX_SLICES));
    int rc = hr_block_reserve(&host->events, HR_DEVICE_HOST,
                              hr_csv_events_size(grid->size + ((size_t)MAX_SLICES * HR_CSV_BLOCK)));
    if (rc < 0) {
        return rc;
    }
    struct hr_csv_events *events = (struct hr_csv_events *)host->events.data;
    host->slice_count = 0;
    for (uint32_t start = 0, end = 0; start < grid->size; start = end) {
        end = (uint32_t)hr_min(start + least, grid->size);
        while (end < grid->size && !hr_is_line_end(grid->text[end - 1])) {
            end++;
        }
        end += end < grid->size && grid->text[end] == '\n';
        host->slices[host->slice_count++] =
            (struct slice){.start = start, .end = end, .events = events};
        events += hr_divide_up(end - start, HR_CSV_BLOCK);
    }
    return 0;
}

static bool count_slices(void *argument, size_t first, size_t end)
{
    struct host_engine *host = argument;
    for (struct slice *slice = &host->slices[first]; slice < &host->slices[end]; slice++) {
        slice->is_ascii = hr_csv_count_text(&host->engine.batch.grid, slice->start, slice->end,
                                            &slice->walk, slice->events);
    }
    return true;
}

/* Each slice is first taken to start between rows, and is counted again if it does not. */
static int count(struct hr_csv_engine *engine)
{
    struct host_engine *host = host_of(engine);
    struct hr_csv_walk *walk = &engine->walk;
    int rc = cut_slices(host);
    if (rc < 0) {
        return rc;
    }
    share(engine, (struct hr_loop){count_slices, host, host->slice_count, 1});
    engine->batch.grid.is_ascii = true;
    for (size_t i = 0; i < host->slice_count; i++) {
        struct slice *slice = &host->slices[i];
        bool is_as_taken =
            walk->state == HR_AT_LINE || (i > 0 && walk->state == HR_AFTER_RETURN &&
                                          engine->batch.grid.text[slice->start] != '\n');
        if (!is_as_taken) {
            slice->walk = (struct hr_csv_walk){.state = walk->state};
            count_slices(host, i, i + 1);
        }
        struct hr_csv_walk own = slice->walk;
        slice->walk = *walk;
        *walk = (struct hr_csv_walk){own.state, walk->fields + own.fields, walk->rows + own.rows,
                                     (uint32_t)hr_max(walk->settled, own.settled),
                                     walk->has_quoted_lines | own.has_quoted_lines};
        engine->batch.grid.is_ascii &= slice->is_ascii;
    }
    return 0;
}

static bool index_slices(void *argument, size_t first, size_t end)
{
    struct host_engine *host = argument;
    for (struct slice *slice = &host->slices[first]; slice < &host->slices[end]; slice++) {
        hr_csv_index_events(host->engine.batch.grid.index, slice->start, slice->end, slice->walk,
                            slice->events);
    }
    return true;
}

static bool looks_merged(const struct hr_csv_grid *grid, uint32_t row)
{
    struct hr_cursor text = hr_csv_row_text(grid, row);
    return hr_has_line_end(text) && hr_csv_row_looks_merged(text, grid->rules->dialect.delimiter,
                                                            hr_csv_field_count(grid, row));
}

static bool check_rows(void *argument, size_t first, size_t end)
{
    struct hr_csv_engine *engine = argument;
    const struct hr_csv_grid *grid = &engine->batch.grid;
    for (uint32_t row = (uint32_t)first; row < end; row++) {
        if (!hr_csv_row_is_sound(grid, row)) {
            hr_csv_note_earliest(&engine->findings.unsound, row);
            return false;
        }
        if (grid->may_have_merged_rows && looks_merged(grid, row)) {
            hr_csv_note_earliest(&engine->findings.merged, row);
        }
    }
    return true;
}

static int index_rows(struct hr_csv_engine *engine)
{
    struct host_engine *host = host_of(engine);
    engine->batch.grid.index.rows[0].first_field = 0;
    share(engine, (struct hr_loop){index_slices, host, host->slice_count, 1});
    share(engine, (struct hr_loop){check_rows, engine, engine->batch.grid.row_count, ROW_GRAIN});
    return 0;
}

static void share_tiles(struct hr_csv_engine *engine, bool (*body)(void *, size_t, size_t))
{
    struct hr_csv_batch *batch = &engine->batch;
    share(engine,
          (struct hr_loop){body, batch, (size_t)batch->tiles * batch->output_count, TILE_GRAIN});
}

/* Takes its turn among the huge pages that start from `start` to `end` in the buffer. */
static void touch(uint8_t *buffer, uint64_t start, uint64_t end, size_t turn)
{
    uint64_t first = hr_align_up((uintptr_t)buffer + start, HR_HUGE_PAGE_SIZE) - (uintptr_t)buffer;
    for (uint64_t at = first + (turn * HR_HUGE_PAGE_SIZE); at < end;
         at += TOUCHES_A_COLUMN * HR_HUGE_PAGE_SIZE) {
        buffer[at] = 0;
    }
}

/* This and the next are bodies of loops over the touches. They spoil what the batch is to fill. */
static bool touch_values(void *batch, size_t first, size_t end)
{
    const struct hr_csv_batch *own = batch;
    for (size_t i = first; i < end; i++) {
        const struct hr_csv_output *output = &own->outputs[i % own->output_count];
        uint64_t row = own->first_row + (output->type.kind == HR_COLUMN_STRING);
        touch(output->values, row * output->type.width,
              (row + own->grid.row_count) * output->type.width, i / own->output_count);
    }
    return true;
}

static bool touch_text(void *batch, size_t first, size_t end)
{
    const struct hr_csv_batch *own = batch;
    for (size_t i = first; i < end; i++) {
        const struct hr_csv_output *output = &own->outputs[i % own->output_count];
        touch(output->text, output->text_size, output->text_size + output->text_added,
              i / own->output_count);
    }
    return true;
}

/*
 * Faults in the huge pages that a batch is about to fill, each on one thread. Threads that reach a
 * new one together would all clear a page of their own, and all but one in vain.
 */
static void share_pages(struct hr_csv_engine *engine, bool (*body)(void *, size_t, size_t))
{
    struct hr_csv_batch *batch = &engine->batch;
    size_t count = (size_t)batch->output_count * TOUCHES_A_COLUMN;
    if (batch->grid.size >= HR_HUGE_PAGE_SIZE) {
        share(engine, (struct hr_loop){body, batch, count, hr_divide_up(count, MAX_SLICES)});
    }
}

static int convert(struct hr_csv_engine *engine)
{
    const struct hr_csv_batch *batch = &engine->batch;
    share_pages(engine, touch_values);
    share_tiles(engine, hr_csv_convert_tiles);
    for (size_t column = 0; column < batch->output_count; column++) {
        struct hr_csv_output *output = &batch->outputs[column];
        uint64_t *tile_text = &batch->tile_text[column * batch->tiles];
        for (size_t i = 0; output->type.kind == HR_COLUMN_STRING && i < batch->tiles; i++) {
            uint32_t own = (uint32_t)tile_text[i];
            tile_text[i] = output->text_added;
            output->text_added += own;
        }
    }
    return 0;
}

static int examine(struct hr_csv_engine *engine)
{
    share_tiles(engine, hr_csv_examine_tiles);
    return 0;
}

static int copy_strings(struct hr_csv_engine *engine)
{
    share_pages(engine, touch_text);
    share_tiles(engine, hr_csv_copy_tiles);
    return 0;
}

static void destroy(struct hr_csv_engine *engine)
{
    hr_block_free(&host_of(engine)->events);
    free(engine);
}

int hr_csv_host_engine(unsigned threads, struct hr_csv_engine **engine)
{
    static const struct hr_csv_steps steps = {count,   index_rows,   convert,
                                              examine, copy_strings, destroy};
    struct host_engine *host = calloc(1, sizeof *host);
    if (host == NULL) {
        return hr_fail_no_memory();
    }
    host->engine.copier = (struct hr_copier){copy_bytes, wait_for_nothing};
    host->engine.steps = &steps;
    host->engine.device = HR_DEVICE_HOST;
    /* At least a new huge page of the table for each thread, so that they can all clear one. */
    host->engine.batch_bytes = hr_clamp(threads, 8, 32) * HR_HUGE_PAGE_SIZE;
    host->engine.scan_batch_bytes = host->engine.batch_bytes;
    hr_job_group_init(&host->group);
    host->threads = threads;
    *engine = &host->engine;
    return 0;
}
