/*
 * Puts a file of a save together from its frame and its tensors, wherever those lie. An archive's
 * CRCs are computed from the bytes on their way, by all the threads that move them.
 */
#ifndef HR_SAVE_ASSEMBLY_H
#define HR_SAVE_ASSEMBLY_H

#include "save/job.h"

/* Writes all of the output to an empty local file, as a step of the store's call. */
int hr_assembly_write(const struct hr_save_job *job, const struct hr_output *output, hr_file *file);

/*
 * For a writer that needs the frame first: reads the tensors for their CRCs, and adds all the
 * stretches of the file in order, each an hr_snapshot_item. Free the array after a failure too.
 */
int hr_assembly_list(const struct hr_save_job *job, const struct hr_output *output,
                     struct hr_array *stretches);

#endif
