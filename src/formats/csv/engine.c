/* What both engines do alike: holding the working memory, and moving arguments and results. */
#include "formats/csv/engine.h"

#include "base/arith.h"
#include "formats/csv/walker.h"

void hr_csv_engine_close(struct hr_csv_engine *engine)
{
    if (engine != NULL) {
        hr_block_free(&engine->constants);
        hr_block_free(&engine->index);
        hr_block_free(&engine->outputs);
        hr_block_free(&engine->tile_text);
        engine->steps->destroy(engine);
    }
}

int hr_csv_engine_transfer(struct hr_csv_engine *engine, void *to, const void *from, size_t size)
{
    /* CUDA would do this first wait inside the copy, where it may hold up other threads' calls. */
    int rc = hr_csv_engine_wait(engine);
    if (rc == 0) {
        rc = hr_csv_engine_copy(engine, to, from, size);
    }
    return rc < 0 ? rc : hr_csv_engine_wait(engine);
}

static int upload(struct hr_csv_engine *engine, struct hr_block *block, const void *from,
                  size_t size)
{
    int rc = hr_block_reserve(block, engine->device, size);
    return rc < 0 ? rc : hr_csv_engine_transfer(engine, block->data, from, size);
}

int hr_csv_engine_set_rules(struct hr_csv_engine *engine, const struct hr_csv_rules *rules)
{
    struct hr_csv_constants constants = {*rules, "\n"};
    int rc = upload(engine, &engine->constants, &constants, sizeof constants);
    engine->batch.grid.rules = (const struct hr_csv_rules *)engine->constants.data;
    return rc;
}

int hr_csv_engine_end_text(struct hr_csv_engine *engine, uint8_t *at)
{
    const uint8_t *ending = engine->constants.data + offsetof(struct hr_csv_constants, ending);
    return hr_csv_engine_copy(engine, at, ending, HR_CSV_ENDING_SIZE);
}

int hr_csv_engine_count(struct hr_csv_engine *engine, const uint8_t *text, uint32_t size,
                        enum hr_csv_state state)
{
    engine->batch = (struct hr_csv_batch){
        .grid = {.rules = engine->batch.grid.rules, .text = text, .size = size}};
    engine->walk = (struct hr_csv_walk){.state = state};
    return size > 0 ? engine->steps->count(engine) : 0;
}

int hr_csv_engine_index(struct hr_csv_engine *engine)
{
    struct hr_csv_grid *grid = &engine->batch.grid;
    engine->findings = (struct hr_csv_findings){HR_CSV_NO_ROW, HR_CSV_NO_ROW};
    if (engine->walk.rows == 0) {
        return 0;
    }
    int rc = hr_block_reserve(&engine->index, engine->device, hr_csv_index_size(engine->walk));
    if (rc < 0) {
        return rc;
    }
    grid->index = hr_csv_index_in(engine->index.data, engine->walk);
    grid->row_count = engine->walk.rows;
    grid->may_have_merged_rows = engine->doubts_quotes && engine->walk.has_quoted_lines;
    rc = engine->steps->index(engine);
    grid->row_count = (uint32_t)hr_min(grid->row_count, engine->findings.unsound);
    return rc;
}

int hr_csv_engine_convert(struct hr_csv_engine *engine, struct hr_csv_output *outputs, size_t count,
                          uint64_t first_row)
{
    struct hr_csv_batch *batch = &engine->batch;
    batch->first_row = first_row;
    batch->skew = first_row % HR_CSV_WORD_BITS;
    batch->tiles = (uint32_t)hr_divide_up(batch->skew + batch->grid.row_count, HR_CSV_TILE_ROWS);
    batch->output_count = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        outputs[i].first_misfit = HR_CSV_NO_ROW;
        outputs[i].first_stranger = HR_CSV_NO_ROW;
        outputs[i].nulls = 0;
        outputs[i].text_added = 0;
    }
    if (count == 0) {
        return 0;
    }
    int rc = hr_block_reserve(&engine->tile_text, engine->device,
                              count * batch->tiles * sizeof *batch->tile_text);
    if (rc == 0) {
        rc = upload(engine, &engine->outputs, outputs, count * sizeof *outputs);
    }
    batch->tile_text = (uint64_t *)engine->tile_text.data;
    batch->outputs = (struct hr_csv_output *)engine->outputs.data;
    if (rc == 0) {
        rc = engine->steps->convert(engine);
    }
    return rc < 0
               ? rc
               : hr_csv_engine_transfer(engine, outputs, batch->outputs, count * sizeof *outputs);
}

int hr_csv_engine_examine(struct hr_csv_engine *engine, struct hr_csv_output *outputs)
{
    size_t size = engine->batch.output_count * sizeof *outputs;
    int rc = upload(engine, &engine->outputs, outputs, size);
    if (rc == 0) {
        rc = engine->steps->examine(engine);
    }
    return rc < 0 ? rc : hr_csv_engine_transfer(engine, outputs, engine->batch.outputs, size);
}

int hr_csv_engine_copy_strings(struct hr_csv_engine *engine, const struct hr_csv_output *outputs)
{
    size_t count = engine->batch.output_count;
    for (size_t i = 0; i < count; i++) {
        if (outputs[i].type.kind == HR_COLUMN_STRING) {
            int rc = upload(engine, &engine->outputs, outputs, count * sizeof *outputs);
            return rc < 0 ? rc : engine->steps->copy_strings(engine);
        }
    }
    return 0;
}
