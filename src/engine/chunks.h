#ifndef HR_ENGINE_CHUNKS_H
#define HR_ENGINE_CHUNKS_H

#include "headrace/chunks.h"

/* Starts the reads that hr_chunks_next would, and waits for none. */
int hr_chunks_read_ahead(hr_chunks *chunks, void *stream);

#endif
