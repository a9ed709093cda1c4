/*
 * A unit as it is decoded. Its rows are cut into pieces at the row index's strides. One team
 * decodes one piece of one node, which becomes one segment.
 */
#ifndef HR_ORC_STREAMS_H
#define HR_ORC_STREAMS_H

#include "formats/orc/tasks.h"
#include "formats/orc/unit.h"

/* What a unit has of a stream. */
struct hr_orc_source {
    /*
     * Where each piece starts, and the next stride if the unit has one. They count from the range,
     * and once that is decompressed, `block` is a decoded byte. NULL if there is no such stream.
     */
    struct hr_orc_position *positions;
    const struct hr_range *range; /* NULL if it is empty */
    bool is_cut;                  /* the range may end within a block */
    uint64_t address;             /* this and the next are of its decoded bytes */
    uint64_t size;
};

/* The positions of one node in one piece. Those from `first` up to `end` are wanted. */
struct hr_orc_piece {
    uint32_t count;
    uint32_t first;
    uint32_t end;
    uint64_t marks; /* as in its task */
};

struct hr_orc_column {
    struct hr_orc_node node; /* but for its streams */
    struct hr_orc_source sources[HR_ORC_ROLE_COUNT];
    struct hr_orc_piece *pieces;
    uint32_t child_count;
    uint32_t lists; /* around it. The host must learn their sizes first. */
    uint32_t wave;  /* how many ancestors within those must make marks before it can start */
    bool has_marks;
};

struct hr_orc_unit {
    struct hr_unit unit;
    struct hr_builder *builder;
    size_t stripe;
    bool is_compressed;
    hr_codec codec;
    uint32_t block_size;
    uint64_t values_size; /* the part of its scratch memory that decoded values take */

    uint64_t rows; /* of all its pieces */
    struct hr_row_range wanted;
    uint64_t piece_rows;
    size_t piece_count;
    bool starts_stripe;
    bool ends_stripe;

    size_t column_count;
    struct hr_orc_column columns[];
};

extern const struct hr_unit_kind hr_orc_streams;

static inline struct hr_orc_unit *hr_orc_unit_at(const struct hr_unit_batch *batch, size_t index)
{
    return (struct hr_orc_unit *)batch->units[index];
}

/* unit.c */

/* The bytes of each of a node's values, as its kernel leaves them, and of what it needs before. */
uint32_t hr_orc_value_width(const struct hr_orc_node *node);
uint32_t hr_orc_spare_width(const struct hr_orc_node *node);

/*
 * Makes one piece of a unit that has a whole stripe, or returns false. Some writers' row indexes
 * are wrong, and other readers use none for a whole stripe.
 */
bool hr_orc_drop_index(struct hr_orc_unit *unit);

/* Fails with "the ROLE stream of 'PATH' in stripe N CLAUSE". */
int hr_orc_fail_stream(struct hr_unit_batch *batch, const struct hr_orc_unit *unit,
                       const struct hr_orc_column *column, unsigned role, const char *clause);

/* blocks.c. Gives the sources of a batch their decoded bytes. It is zero at first. */
struct hr_orc_blocks {
    unsigned stage;
    struct hr_array streams;
    struct hr_orc_walk *walks; /* one for each stream */
    struct hr_orc_block *blocks;
    struct hr_coded *coded;
};

/* Like a unit kind's `advance`, but 0 once the rest of its work is queued. */
int hr_orc_blocks_advance(struct hr_orc_blocks *blocks, struct hr_unit_batch *batch);
void hr_orc_blocks_free(struct hr_orc_blocks *blocks);

/* round.c. Decodes the columns that lie within equally many lists. It is zero at first. */
struct hr_orc_round {
    uint32_t lists;
    bool is_last;
    struct hr_array tasks;
    struct hr_array owners; /* one for each task */
    struct hr_orc_outcome *outcomes;
};

#define HR_ORC_NO_SEGMENT SIZE_MAX

struct hr_orc_owner {
    struct hr_orc_unit *unit;
    struct hr_orc_column *column;
    size_t piece;
    size_t segment;
};

static inline struct hr_orc_task *hr_orc_task_at(const struct hr_orc_round *round, size_t index)
{
    return (struct hr_orc_task *)round->tasks.items + index;
}

static inline struct hr_orc_owner *hr_orc_owner_at(const struct hr_orc_round *round, size_t index)
{
    return (struct hr_orc_owner *)round->owners.items + index;
}

/* What the next two return if a unit has dropped its index, and all rounds must start again. */
#define HR_ORC_AGAIN_WITHOUT_INDEX 4

/* Lists its tasks. A dictionary's comes before those that use it, and a parent's before its
 * children's. */
int hr_orc_round_plan(struct hr_orc_round *round, struct hr_unit_batch *batch);

/* After the wait: reports their faults, and gives the lists' children their pieces. */
int hr_orc_round_finish(struct hr_orc_round *round, struct hr_unit_batch *batch);
void hr_orc_round_free(struct hr_orc_round *round);

/* values.c. Adds a planned round's segments and queues its tasks; the last also measures. Or
 * HR_NO_ROOM. */
int hr_orc_round_queue(struct hr_orc_round *round, struct hr_unit_batch *batch);

#endif
