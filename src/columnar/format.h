/* What Parquet and ORC each give the dataset. Fields are counted in the file's schema. */
#ifndef HR_COLUMNAR_FORMAT_H
#define HR_COLUMNAR_FORMAT_H

#include "columnar/pipeline.h"
#include "columnar/zone.h"

/* Of one field in one group, without its descendants. A damaged file may claim anything. */
struct hr_field_size {
    uint64_t stored;    /* the bytes to read */
    uint64_t scratch;   /* about what decoding them takes */
    uint64_t entries;   /* at most; 0 if unknown */
    uint64_t text;      /* about the bytes of its strings */
    bool is_text_bound; /* it has no more than that */
};

/* Rows of one group, and where they go. */
struct hr_slice {
    struct hr_data_file *file;
    size_t group;
    struct hr_row_range rows; /* at least one */
    struct hr_builder *builder;
    /*
     * For each field, the builder's field or HR_NO_FIELD. Whatever lies within a wanted field is
     * wanted too, and so is each list around one. A struct around one need not be. The builder's
     * type may be wider, and have a finer unit of time.
     */
    const uint32_t *targets;
};

/* Different files may be used on different threads. Errors have their cause alone. */
struct hr_columnar_format {
    const char *title;
    const char *usual; /* the names of its files, as in hr_paths */
    bool cuts_groups;  /* or else a slice must be a whole group */

    /* Reads the footer. It must be closed, also after a failure. */
    int (*open)(struct hr_data_file *file, struct hr_call *call, unsigned timestamp_scale);
    void (*close)(struct hr_data_file *file); /* frees `footer` and `group_rows` */

    struct hr_field_size (*size)(const struct hr_data_file *file, size_t group, uint32_t field);

    /*
     * Adds struct hr_zone for a leaf that lies in no list, from row 0 on: one for the whole group,
     * or if `is_fine` one for each page, which may take a read. It adds none if it knows nothing.
     */
    int (*zones)(struct hr_data_file *file, struct hr_call *call, size_t group, uint32_t field,
                 bool is_fine, struct hr_array *zones);

    /* Adds its units. They do not refer to the slice or its targets. */
    int (*add)(const struct hr_slice *slice, struct hr_call *call, struct hr_pipeline *pipeline);
};

#endif
