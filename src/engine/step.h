/*
 * Runs a list of extents as a step of a call whose streams have cleared. The step fails unless
 * every byte is there. After a failure, the list names the file at fault if that is known.
 */
#ifndef HR_ENGINE_STEP_H
#define HR_ENGINE_STEP_H

#include "routes/route.h"

int hr_step_move(struct hr_call *call, struct hr_extents *extents);

/* For a read that the report should not count, such as that of a header. */
int hr_step_peek(struct hr_call *call, struct hr_extents *extents);

/* Calls hr_step_move or hr_step_peek for one stretch of a file and host memory. */
int hr_step_on_host(int (*step)(struct hr_call *call, struct hr_extents *extents),
                    struct hr_call *call, hr_file *file, const void *buffer, size_t size,
                    uint64_t offset);

/* The run_part of struct hr_transfer. */
int hr_step_run_part(struct hr_transfer *whole, struct hr_extents *extents);

#endif
