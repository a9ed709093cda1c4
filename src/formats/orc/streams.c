/*
 * The stages of a batch of ORC's units, with a wait at each arrow:
 *
 *   list the blocks -> decompress them -> a round for each depth of lists -> ... -> place
 */
#include "formats/orc/streams.h"

enum stage {
    DECOMPRESS,
    START_ROUND,
    FINISH_ROUND
};

struct state {
    struct hr_orc_blocks blocks;
    struct hr_orc_round round;
};

/* Returns 0 if the next stage can follow at once. */
static int take_stage(struct state *state, struct hr_unit_batch *batch)
{
    struct hr_orc_round *round = &state->round;
    int rc;
    switch (batch->stage) {
    case DECOMPRESS:
        rc = hr_orc_blocks_advance(&state->blocks, batch);
        batch->stage = rc == 0 ? START_ROUND : DECOMPRESS;
        return rc;
    case START_ROUND:
        rc = hr_orc_round_plan(round, batch);
        rc = rc != 0 ? rc : hr_orc_round_queue(round, batch);
        batch->stage = rc == 0 ? FINISH_ROUND : START_ROUND;
        return rc == 0 ? HR_ADVANCE_AGAIN : rc;
    default:
        rc = hr_orc_round_finish(round, batch);
        round->lists++;
        batch->stage = START_ROUND;
        return rc == 0 && round->is_last ? HR_ADVANCE_PLACE : rc;
    }
}

static int advance(struct hr_unit_batch *batch)
{
    struct state *state = batch->state != NULL ? batch->state : calloc(1, sizeof *state);
    if (state == NULL) {
        return hr_fail_no_memory();
    }
    batch->state = state;
    int rc = 0;
    while (rc == 0) {
        rc = take_stage(state, batch);
        if (rc == HR_ORC_AGAIN_WITHOUT_INDEX) {
            hr_segments_free(&batch->segments);
            state->round.lists = 0;
            rc = 0;
        }
    }
    return rc;
}

static void free_state(void *argument)
{
    struct state *state = argument;
    hr_orc_blocks_free(&state->blocks);
    hr_orc_round_free(&state->round);
    free(state);
}

const struct hr_unit_kind hr_orc_streams = {advance, free_state, false};
