/* A dataset's files and their footers. Errors have their cause alone, until hr_files_blame. */
#ifndef HR_DATASET_FILES_H
#define HR_DATASET_FILES_H

#include "columnar/format.h"

struct hr_dataset_file {
    struct hr_data_file data;
    bool is_ruled_out; /* by its folders */
    size_t first_group;
    size_t group_end;
    uint64_t planned_size; /* what its part says of its size, or 0 */

    /* While its footer is open. */
    bool is_open;
    bool is_kept_open; /* it counts among the files that keep their descriptors */
    struct hr_named_field {
        char *name;
        uint32_t field;
    } *columns; /* sorted by name */
    size_t column_count;
    bool repeats_names;
    uint32_t *sources; /* once it is planned, the field for each of the dataset's columns */
    struct hr_array portions;
};

/* Zero at first, except for `format` and `timestamp_scale`. */
struct hr_files {
    const struct hr_columnar_format *format;
    unsigned timestamp_scale;
    struct hr_dataset_file *items;
    size_t count;
    char *left_out; /* as in hr_paths */
    bool has_urls;

    const struct hr_data_file *blamed; /* for the latest error, if one is known */
    bool failed_to_open;

    struct hr_array origins;
};

int hr_files_list(struct hr_files *files, const hr_input *inputs, size_t count,
                  struct hr_call *call);

struct hr_file_visitor {
    int (*visit)(const void *argument, struct hr_dataset_file *file, struct hr_call *call);
    const void *argument;
};

/*
 * Opens and visits those from `first` up to `end` that are not ruled out, many at once. The visitor
 * may be zero.
 */
int hr_files_open(struct hr_files *files, size_t first, size_t end, struct hr_call *call,
                  struct hr_file_visitor visitor);

/* Frees their footers. They can be opened again. */
void hr_files_close(struct hr_files *files, size_t first, size_t end);

/* Names the file at fault in the thread's error, and returns that. */
int hr_files_blame(const struct hr_files *files);

void hr_files_free(struct hr_files *files);

#endif
