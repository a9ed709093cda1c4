/* What ORC's kernels are given, and what they give back. */
#ifndef HR_ORC_TASKS_H
#define HR_ORC_TASKS_H

#include "base/portable.h"
#include "formats/orc/encoding.h"

/* No run of any encoding is longer. */
#define HR_ORC_MAX_RUN_SIZE 4400
#define HR_ORC_MAX_RUN_VALUES 512

/* The limit on a stream's stored bytes in one unit, and on its decoded bytes in one piece. */
#define HR_ORC_MAX_STREAM_SIZE 0xF0000000U

/* The bytes that one team copies. */
#define HR_ORC_COPY_SIZE 32768U

enum hr_orc_fault {
    HR_ORC_SOUND,
    HR_ORC_CUT_SHORT,
    HR_ORC_INVALID_RUN,
    HR_ORC_OUT_OF_RANGE,
    HR_ORC_MISPLACED,  /* a piece does not end where the row index starts the next */
    HR_ORC_TOO_LARGE,  /* its lengths add up to more than a segment can hold */
    HR_ORC_BEYOND_UNIT /* a sound timestamp does not fit its unit */
};

/* How a compressed block tells its decoded size, or else limits it. */
enum hr_orc_size_rule {
    HR_ORC_SIZE_UNKNOWN,
    HR_ORC_SIZE_OF_SNAPPY,
    HR_ORC_SIZE_OF_ZSTD,
    HR_ORC_SIZE_OF_DEFLATE,
    HR_ORC_SIZE_OF_LZ, /* LZ4 and LZO */
};

struct hr_orc_block {
    uint32_t header; /* twice its stored size, plus 1 if it is raw */
    uint32_t room;   /* it decodes to no more */
};

/* Lists the blocks of one stream. */
struct hr_orc_walk {
    uint64_t source;
    uint64_t blocks;
    uint32_t size;
    uint32_t capacity;
    uint32_t block_size;
    uint32_t size_rule;

    /* The results. They leave out a last block that is incomplete. */
    uint32_t count; /* it may exceed the capacity */
    uint32_t walked;
};

struct hr_orc_copy {
    uint64_t source;
    uint64_t destination;
    uint64_t size;
};

/* The decoded bytes of one stream, from a piece's start. */
struct hr_orc_cursor {
    uint64_t address;
    uint32_t size;
    uint32_t next; /* where the next piece starts, or HR_ORC_NO_NEXT */
    uint16_t skip; /* this and the next are as in hr_orc_position */
    uint16_t next_skip;
    uint32_t role;
};

#define HR_ORC_NO_NEXT 0xFFFFFFFFU

/* A copy of struct hr_orc_time_zone. Its offsets follow its times. */
struct hr_orc_clock {
    int64_t epoch;
    int64_t cycle_start;
    uint64_t count;
};

struct hr_orc_outcome {
    uint16_t fault; /* an hr_orc_fault */
    uint16_t role;  /* of the stream that has it */
    /* Of a list: its items, and those before the task's `first` and `end`. */
    uint32_t items;
    uint32_t first_item;
    uint32_t end_item;
};

/* A layout that only tasks have: the lengths of a dictionary. */
#define HR_ORC_AS_WORDS HR_ORC_LAYOUT_COUNT

HR_INLINE bool hr_orc_has_bounds(uint32_t layout)
{
    return layout == HR_ORC_AS_TEXT || layout == HR_ORC_AS_LIST || layout == HR_ORC_AS_WORDS;
}

/*
 * Decodes one piece of one node. Its `marks` get a byte for each position: 1 for a value and 0 for
 * a null, or in a union the tag plus 1 for a value.
 */
struct hr_orc_task {
    struct hr_orc_cursor present;
    struct hr_orc_cursor data;
    struct hr_orc_cursor other; /* LENGTH or SECONDARY */
    uint64_t parent_marks;      /* if not 0, it has entries only where these are `mark` */
    uint64_t marks;             /* 0 if it can have no nulls and is no union */
    uint64_t values;            /* or bounds, or indexes */
    uint64_t spare;             /* for what is decoded only on the way */
    uint64_t clock;             /* 0 for UTC */
    uint64_t segment;           /* if not 0, a fault empties it */
    uint64_t outcome;
    uint32_t count; /* of positions */
    uint32_t first;
    uint32_t end;
    uint32_t capacity; /* its streams are too short for more values */
    uint32_t choices;  /* the size of a dictionary, or the children of a union */
    uint8_t layout;
    uint8_t has_rle_v2;
    uint8_t has_present;
    uint8_t mark;
    uint8_t width; /* of `values` */
    uint8_t scale;
};

#endif
