/* An origin's bytes, piece by piece. A file's next pieces are being read meanwhile. */
#ifndef HR_INPUT_PIECES_H
#define HR_INPUT_PIECES_H

#include "engine/chunks.h"
#include "input/origin.h"
#include "table/block.h"

/* How a reader's transfers are made. It outlives each call of a scan. */
struct hr_access {
    struct hr_call *call; /* of the call that is running */
    hr_override *override;
    hr_override *side_override; /* the same, but for samples and the like, which need no GDS */
};

/* In place of a device: on the host, for a look that is no part of the reading or its report. */
#define HR_ON_THE_SIDE (-100)

/* Zeroed, it is closed. */
struct hr_pieces {
    const struct hr_access *access;
    struct hr_origin *origin;
    int device;
    size_t piece_size;
    uint64_t offset; /* of the next piece */
    uint64_t end;
    bool has_ended;
    hr_chunks *chunks;
    hr_buffer *chunk;
    struct hr_block copy; /* of GPU memory, for the host */
};

/* Copies the call's settings. It must be freed, also after a failure. */
int hr_access_start(struct hr_access *access);
void hr_access_free(struct hr_access *access);

/*
 * The origin is open. A file's pieces come on `device`, and a pipe's on the host. Those of memory
 * stay where they are, unless the host needs a GPU's.
 */
int hr_pieces_open(struct hr_pieces *pieces, const struct hr_access *access,
                   struct hr_origin *origin, int device, uint64_t start, uint64_t end,
                   size_t piece_size);

/* The last one may be empty. The one before is filled again after the work on `stream`. */
int hr_pieces_next(struct hr_pieces *pieces, void *stream, struct hr_bytes *piece);

/* It keeps the cause of the thread's error. */
void hr_pieces_close(struct hr_pieces *pieces);

#endif
