/* Rows of one column in one stripe: where the metadata's work ends and the streams' begins. */
#ifndef HR_ORC_UNIT_H
#define HR_ORC_UNIT_H

#include "columnar/pipeline.h"
#include "columnar/zone.h"
#include "formats/orc/encoding.h"

/* A block's header has 23 bits for its size. */
#define HR_ORC_MAX_BLOCK_SIZE (1U << 23)

/* Where an index stride starts in a stream. Decoding checks it. */
struct hr_orc_position {
    uint64_t block;  /* from the stream's start: its block's header, or its byte if uncompressed */
    uint32_t offset; /* in the decoded block; 0 if uncompressed */
    uint32_t skip;   /* the values to pass over from there; of booleans, 8 * bytes + bits */
};

/* Zeroed if the stripe lacks it. */
struct hr_orc_stream {
    uint64_t offset; /* in the file */
    uint64_t size;
    /* One for each stride of the stripe. Unused without strides, if empty, and in a dictionary. */
    const struct hr_orc_position *positions;
};

enum hr_orc_role {
    HR_ORC_ROLE_PRESENT,
    HR_ORC_ROLE_DATA,
    HR_ORC_ROLE_LENGTH,
    HR_ORC_ROLE_SECONDARY,
    HR_ORC_ROLE_DICTIONARY,
    HR_ORC_ROLE_COUNT,
};

/* A writer's time zone, as its offsets from UTC. It lasts as long as its file. */
struct hr_orc_time_zone {
    const int64_t *times;   /* rising, in seconds since 1970 UTC; the first is INT64_MIN */
    const int32_t *offsets; /* the seconds to add to UTC from each of those on */
    uint32_t count;         /* at least 1 */
    int64_t epoch;          /* when its clocks showed the start of 2015, in the same seconds */
    /* The table covers HR_ORC_CYCLE from here, which then repeats. INT64_MAX if none does. */
    int64_t cycle_start;
};

struct hr_orc_node {
    const char *path; /* for messages; it lasts as long as its file */
    uint32_t parent;  /* an earlier node, or HR_NO_FIELD for the first */
    uint32_t target;  /* the builder's field; only a struct may have HR_NO_FIELD */
    uint8_t layout;   /* an hr_orc_layout */
    bool has_rle_v2;
    uint8_t precision; /* of a decimal, from 1 to 38 */
    uint8_t scale;     /* of a decimal, up to 38; of a timestamp 0, 3, 6 or 9, as in the schema */
    uint8_t tag;       /* in a union, its number there, below 128 */
    uint32_t dictionary_size;
    const struct hr_orc_time_zone *time_zone; /* NULL for UTC, and so for an instant */

    /* From the whole stripe's statistics, or 0. They only help to plan memory. */
    uint64_t entries;
    uint64_t text;

    struct hr_orc_stream streams[HR_ORC_ROLE_COUNT]; /* those that its layout lacks are ignored */
};

/*
 * Each node is followed by its descendants. A map is a list of a struct with no streams. If the
 * file's root has a PRESENT stream, it comes first, as a struct with no target.
 */
struct hr_orc_tree {
    struct hr_data_file *file;
    struct hr_builder *builder;
    size_t stripe;
    uint64_t stripe_rows;
    struct hr_row_range rows; /* any that the stripe has, but at least one */
    uint32_t stride;     /* 0 unless every stream that needs positions has them for every stride */
    bool is_indivisible; /* its strides are right only if all before them are: see hr_orc_may_shift
                          */
    bool is_compressed;
    hr_codec codec;
    uint32_t block_size; /* from 1 to HR_ORC_MAX_BLOCK_SIZE, if it is compressed */
    const struct hr_orc_node *nodes;
    size_t node_count;
};

/*
 * Adds units that read little more than the strides of its rows, or all of a stripe that has no
 * strides or is indivisible. They do not refer to the tree, its nodes or their positions.
 */
int hr_orc_add_units(const struct hr_orc_tree *tree, struct hr_pipeline *pipeline);

/* About the scratch memory that a node of a whole stripe takes. It needs no positions. */
uint64_t hr_orc_scratch_size(const struct hr_orc_node *node, uint64_t stripe_rows,
                             bool is_compressed);

#endif
