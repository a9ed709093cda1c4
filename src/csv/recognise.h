/* The first look at a file: whether it is text, and in which encoding. */
#ifndef HR_CSV_RECOGNISE_H
#define HR_CSV_RECOGNISE_H

#include "csv/sample.h"

/*
 * Sets the input's size, and its encoding unless it has one. It opens `sample`, which the caller
 * closes, also after a failure.
 */
int hr_csv_recognise(struct hr_csv_input *input, const hr_csv_options *options,
                     struct hr_csv_sample *sample);

#endif
