/* What gpu_engine.c and the kernels of kernels.cu agree on. */
#ifndef HR_FORMATS_CSV_KERNELS_H
#define HR_FORMATS_CSV_KERNELS_H

#include "formats/csv/parse/batch.h"

/* In every block. A thread takes a piece of HR_CSV_BLOCK bytes, or a row. */
#define HR_CSV_THREADS HR_CSV_TILE_ROWS

/* A stretch is the text of one block. */
#define HR_CSV_STRETCH (HR_CSV_THREADS * HR_CSV_BLOCK)

/* In the order in which they run. */
#define HR_CSV_KERNELS(X)                                                                          \
    X(hr_map_pieces)                                                                               \
    X(hr_chain_stretches)                                                                          \
    X(hr_count_pieces)                                                                             \
    X(hr_sum_stretches)                                                                            \
    X(hr_index_pieces)                                                                             \
    X(hr_check_rows)                                                                               \
    X(hr_convert_cells)                                                                            \
    X(hr_sum_strings)                                                                              \
    X(hr_examine_cells)                                                                            \
    X(hr_copy_strings)

struct hr_csv_totals {
    struct hr_csv_walk walk;
    uint32_t is_ascii;
    struct hr_csv_findings findings;
};

/*
 * A map has a byte for each state in which some text could start: the state in which it then ends.
 * Counts have the fields in their low half and the rows in their high one. A piece's are those of
 * what comes before it in its stretch, and a stretch's are those of all that comes before it.
 */
struct hr_csv_job {
    struct hr_csv_batch batch;
    struct hr_csv_totals *totals;
    uint64_t *piece_maps;
    uint64_t *piece_counts;
    uint64_t *stretch_maps;
    uint64_t *stretch_counts;
    uint32_t stretches;
    uint32_t first_state;
};

#endif
