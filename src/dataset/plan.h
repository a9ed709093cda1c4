/* Lists the rows that must be read, and deals them into windows of bounded size. */
#ifndef HR_DATASET_PLAN_H
#define HR_DATASET_PLAN_H

#include "dataset/survey.h"

/* Estimates in bytes. They are floating, since a damaged file's would overflow. */
struct hr_cost {
    double stored;
    double scratch;
    double decoded;
};

/* Rows of one group. */
struct hr_portion {
    struct hr_dataset_file *file;
    size_t group;
    struct hr_row_range rows;
    bool is_exact;         /* all of them match */
    struct hr_cost result; /* of one row of the result's columns */
    struct hr_cost all;    /* of one row with the filter's columns too */
};

struct hr_cost hr_portion_cost(const struct hr_portion *portion);

/* Rounds it, and caps it where sums cannot overflow. */
uint64_t hr_whole_size(double size);

/*
 * Opens the files from `first` up to `end`, and replaces `portions` with theirs, in order. Unless
 * it `cuts_groups`, each is a whole group.
 */
int hr_plan_files(struct hr_dataset *dataset, size_t first, size_t end, bool cuts_groups,
                  struct hr_call *call, struct hr_array *portions);

struct hr_portion_cursor {
    const struct hr_portion *at;
    const struct hr_portion *end;
    uint64_t rows_taken; /* of the one that it is at */
};

struct hr_window_limits {
    double usual; /* decoded bytes */
    double most;  /* a portion that is larger still is cut */
};

/* Replaces `window` with the next portions, and moves the cursor past them. It takes at least one.
 */
int hr_take_window(struct hr_portion_cursor *cursor, struct hr_window_limits limits,
                   struct hr_array *window);

#endif
