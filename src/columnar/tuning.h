/* The sizes and counts that set the pipeline's speed. The reads' are in decode/tuning.h. */
#ifndef HR_COLUMNAR_TUNING_H
#define HR_COLUMNAR_TUNING_H

#include "decode/tuning.h"

/* The bytes that a batch reads: for a GPU, and for each thread of the host. */
#define HR_UNIT_BATCH_SIZE (32 * HR_MIB)
#define HR_UNIT_BATCH_SIZE_A_THREAD (2 * HR_MIB)

/* One batch may take this fraction of the scratch memory, unless its only unit needs more. */
#define HR_UNIT_BATCH_SHARES 6

/* Each file takes a descriptor until its batch has been read. */
#define HR_MAX_BATCH_FILES 48
#define HR_BATCH_DESCRIPTOR_SHARE 32
#define HR_MAX_BATCH_UNITS 4096

#define HR_UNIT_BATCHES_IN_FLIGHT 24

/* Batches that have no memory to decode in yet. More reads would only take it from them. */
#define HR_UNIT_BATCHES_AHEAD 8

/* Batches that have no more than this left to read after them are urgent. */
#define HR_URGENT_SIZE (64 * HR_MIB)

/* The pause after a large column is allocated. */
#define HR_LOAN_INTERVAL (150 * HR_MICROSECOND)

/* A smaller job is not worth waking a thread for. */
#define HR_SMALL_JOB (256 * HR_KIB)

/* How long the driving thread stays awake for the GPU, and how often it looks. */
#define HR_PIPELINE_SPIN (4 * HR_MILLISECOND)
#define HR_PIPELINE_POLL (10 * HR_MICROSECOND)

#endif
