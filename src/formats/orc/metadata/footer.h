/* What is known of an ORC file once it is open. Columns have the file's own numbers. */
#ifndef HR_ORC_FOOTER_H
#define HR_ORC_FOOTER_H

#include "formats/orc/metadata/sections.h"

#define HR_ORC_MAX_COLUMNS (1U << 20)

/* The most digits of a decimal that writers hold in 64 bits. */
#define HR_ORC_SHORT_PRECISION 18

/* The limit on the footer and on the stripes' statistics, stored or decompressed. */
#define HR_ORC_MAX_FOOTER_SIZE (256 * HR_MIB)

/* These two have the format's own numbers. */
enum hr_orc_kind {
    HR_ORC_BOOLEAN,
    HR_ORC_BYTE,
    HR_ORC_SHORT,
    HR_ORC_INT,
    HR_ORC_LONG,
    HR_ORC_FLOAT,
    HR_ORC_DOUBLE,
    HR_ORC_STRING,
    HR_ORC_BINARY,
    HR_ORC_TIMESTAMP,
    HR_ORC_LIST,
    HR_ORC_MAP,
    HR_ORC_STRUCT,
    HR_ORC_UNION,
    HR_ORC_DECIMAL,
    HR_ORC_DATE,
    HR_ORC_VARCHAR,
    HR_ORC_CHAR,
    HR_ORC_INSTANT,
    HR_ORC_GEOMETRY,
    HR_ORC_GEOGRAPHY,
    HR_ORC_KIND_COUNT,
};

enum hr_orc_writer {
    HR_ORC_JAVA = 0,
    HR_ORC_CPP = 1,
    HR_ORC_PRESTO = 2,
    HR_ORC_TRINO = 4
};

struct hr_orc_column {
    char *path;      /* for messages */
    uint32_t parent; /* a column; HR_NO_FIELD for the root */
    uint32_t field;  /* HR_NO_FIELD for a root that is a struct */
    uint8_t kind;
    uint8_t layout; /* an hr_orc_layout, unless a stripe gives it a dictionary */
    uint8_t tag;    /* in a union */
    bool is_encrypted;
};

struct hr_orc_stripe {
    struct hr_orc_section indexes; /* this and the footer have their bytes if the file is small */
    uint64_t data_size;
    struct hr_orc_section footer;
    struct hr_orc_directory *directory; /* from its footer; NULL unless it is loaded */
};

struct hr_orc_footer {
    struct hr_orc_compression compression;
    uint64_t version[2];
    uint64_t writer;
    uint64_t writer_version;
    uint32_t stride; /* the rows for each entry of a row index, or 0 */

    struct hr_orc_column *columns;
    uint32_t column_count;
    uint32_t *field_columns; /* HR_NO_FIELD for the struct within a map, which is no column */

    struct hr_orc_stripe *stripes;
    uint8_t *held;       /* the bytes that stripes point to */
    size_t sample;       /* the last stripe with rows, whose directory stays loaded */
    size_t window_first; /* the other stripes that may be loaded */
    size_t window_end;

    struct hr_orc_section stored_statistics; /* its size is 0 once they have been loaded */
    uint8_t *statistics_memory;
    struct hr_proto *statistics; /* for each column of each stripe, or NULL */
    uint8_t *zone_memory;        /* what the latest zones point to */
};

/* The format's `open` and `close`. */
int hr_orc_open(struct hr_data_file *file, struct hr_call *call, unsigned timestamp_scale);
void hr_orc_close(struct hr_data_file *file);

/* Fills the columns and the file's schema from the footer's message. */
int hr_orc_parse_types(struct hr_data_file *file, struct hr_proto message,
                       unsigned timestamp_scale);

/* Adds the keys and values in a message's repeated field of that number. */
int hr_orc_parse_pairs(struct hr_proto message, unsigned number, struct hr_metadata *metadata);

/* Fails if the column is encrypted, or the file is of a version that cannot be decoded. */
int hr_orc_check_readable(const struct hr_orc_footer *footer, uint32_t column);

/* The drafts of version 2 have this number. They store short decimals as plain integers. */
static inline bool hr_orc_is_version_2(const struct hr_orc_footer *footer)
{
    return footer->version[0] == 1 && footer->version[1] == 9999;
}

/* How many entries a stripe's row indexes have; 0 if it has none. */
static inline uint64_t hr_orc_stride_count(const struct hr_data_file *file, size_t stripe)
{
    const struct hr_orc_footer *footer = file->footer;
    bool has_index = footer->stride > 0 && footer->stripes[stripe].indexes.size > 0;
    return has_index ? hr_divide_up(file->group_rows[stripe], footer->stride) : 0;
}

#endif
