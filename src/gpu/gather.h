/* What the host and the kernels of gather.cu agree on. */
#ifndef HR_GPU_GATHER_H
#define HR_GPU_GATHER_H

#include <stdint.h>

/* A tile is the ranges of one block, which are as many as a warp has lanes. */
#define HR_TILE_RANGES 32
#define HR_GATHER_THREADS 256

/* Set in a survey's result for a tile if the low bits are the number of its first bad range. */
#define HR_TILE_IS_BAD ((uint64_t)1 << 63)

/* The one argument of each kernel. Every address is one that the GPU can use. */
struct hr_gather {
    uint64_t source;       /* where `source_start` is */
    uint64_t source_start; /* the offsets that it holds */
    uint64_t source_end;
    uint64_t destination;
    uint64_t destination_size;

    /* Arrays of 64-bit numbers, `stride` bytes apart. */
    uint64_t offsets;
    uint64_t lengths;   /* or 0 for `uniform_length` */
    uint64_t positions; /* or 0 to pack each tile, from the position in `tiles` */
    uint64_t stride;
    uint64_t uniform_length;
    uint64_t count;

    uint64_t tiles; /* a number for each; a survey writes the tile's bytes there */
};

#endif
