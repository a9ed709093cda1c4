/* One Parquet or ORC file of a call. One thread at a time may use each. */
#ifndef HR_COLUMNAR_DATA_FILE_H
#define HR_COLUMNAR_DATA_FILE_H

#include "base/range.h"
#include "input/origin.h"
#include "source/file.h"
#include "table/schema.h"

struct hr_data_file {
    struct hr_origin *origin; /* a file or memory; a pipe has been read into memory */
    uint64_t size;
    bool rests; /* it is closed between uses, to spare descriptors */

    /* From its format's `open`. */
    struct hr_schema schema;
    size_t group_count; /* of row groups or stripes */
    uint64_t *group_rows;
    bool has_free_timestamps; /* some are in the unit that the caller chose */
    void *footer;             /* the format's own */
};

static inline bool hr_is_remote(const struct hr_data_file *file)
{
    return file->origin->file != NULL && file->origin->file->mirrors != NULL;
}

/* Reads metadata into host memory. A stretch that passes the file's end is damage. */
int hr_data_file_read(struct hr_data_file *file, struct hr_call *call, uint64_t offset, size_t size,
                      void *buffer);

/* The same for many at once. Each `position` counts from `buffer`. */
int hr_data_file_read_ranges(struct hr_data_file *file, struct hr_call *call,
                             const struct hr_range *ranges, size_t count, void *buffer);

/* A reference that the caller closes, or NULL if the origin is memory. It may open it again. */
int hr_data_file_handle(struct hr_data_file *file, struct hr_call *call, hr_file **handle);

#endif
