/* Runs a transfer on the calling thread, with workers joining in if it has several chunks. */
#ifndef HR_ENGINE_BLOCKING_H
#define HR_ENGINE_BLOCKING_H

#include "engine/transfer.h"

#define HR_PROGRESS_INTERVAL (50 * HR_MILLISECOND)

/* Long enough for a short kernel to end. */
#define HR_STREAM_SPIN (100 * HR_MICROSECOND)

/*
 * Takes an accepted transfer to where it can be quiesced. Returns false in a child that on_progress
 * forked, which must leave the transfer alone.
 */
bool hr_run_blocking(struct hr_transfer *transfer);

/* Takes an accepted transfer through all its other steps. An error has its cause alone. */
int hr_run_to_end(struct hr_transfer *transfer, hr_report *report);

/* Only the moving of a prepared transfer's chunks. */
void hr_move_chunks(struct hr_transfer *transfer);

#endif
