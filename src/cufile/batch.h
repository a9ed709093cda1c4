/* Many small reads or writes at once, through cuFile's batch interface. */
#ifndef HR_CUFILE_BATCH_H
#define HR_CUFILE_BATCH_H

#include "cufile/handle.h"
#include "storage/spans.h"

/*
 * Moves all of the spans, whose memory is on the GPU, or fails. What a batch does not take or
 * finish goes by ordinary calls, which also give its error. Thread-safe.
 */
int hr_cufile_move_spans(struct hr_cufile_handle *handle, const struct hr_context *context,
                         enum hr_direction direction, const struct hr_span *spans, size_t count,
                         struct hr_cufile_work *work);

#endif
