/* Runs the engine on the calling thread, with workers joining in where there are several chunks. */
#ifndef HR_ENGINE_BLOCKING_H
#define HR_ENGINE_BLOCKING_H

#include "engine/run.h"

/*
 * Takes a run to where it can be finished. Returns false in a child that on_progress forked, which
 * must leave the run and its call alone.
 */
bool hr_run_blocking(struct hr_run *run);

/* Only the moving of a prepared run's chunks. Returns the same. */
bool hr_run_move_chunks(struct hr_run *run);

#endif
