/* The sizes and counts that set the speed of uploads. */
#ifndef HR_ROUTES_UPLOAD_TUNING_H
#define HR_ROUTES_UPLOAD_TUNING_H

#include "base/arith.h"
#include "base/clock.h"

/* Up to this size, one PUT is quicker than the three round trips of an upload in parts. */
#define HR_UPLOAD_LARGEST_PUT (8 * HR_MIB)

/* Parts are no larger, unless they would be too many. It is a multiple of the alignment. */
#define HR_UPLOAD_USUAL_PART (8 * HR_MIB)
#define HR_UPLOAD_PART_ALIGNMENT (256 * HR_KIB)

/* At 100 MB/s each, these are more than a thread can feed. */
#define HR_UPLOAD_REQUESTS_PER_SENDER 32
#define HR_UPLOAD_MAX_SENDERS 32

/* Objects that are begun and not finished. A failure must abort them all in a moment. */
#define HR_UPLOAD_OBJECTS_AT_ONCE 32

/*
 * What a sender hashes of host memory between two rounds of its connections, and the most that
 * one part adds to that. The copy stays in the CPU's cache. Other memory goes a slot at a time.
 */
#define HR_UPLOAD_HASH_STEP HR_MIB
#define HR_UPLOAD_HASH_SLICE (256 * HR_KIB)

/* MD5 takes about as long for one part as for 16, so a smaller batch would only waste cores. */
#define HR_UPLOAD_LEAST_MD5_BATCH 8

/* The least that a connection fetches from a GPU at a time. libcurl asks for as much. */
#define HR_UPLOAD_LEAST_WINDOW (256 * HR_KIB)

/* The staging slots that a sender may divide among its connections. */
#define HR_UPLOAD_SLOTS_PER_SENDER 2

/* How long a thread stays with a sender. The short turn is for when other work may be waiting. */
#define HR_UPLOAD_TURN (20 * HR_MILLISECOND)
#define HR_UPLOAD_SHORT_TURN HR_MILLISECOND

#endif
