/* One column of one row group: where it lies, how large it is, and whether it can be read. */
#ifndef HR_PARQUET_CHUNK_H
#define HR_PARQUET_CHUNK_H

#include "columnar/format.h"
#include "formats/parquet/footer.h"

struct hr_chunk {
    struct hr_data_file *file;
    size_t group;
    uint64_t rows;
    const struct hr_parquet_column *column;
    const struct hr_parquet_chunk *claims;

    /* From hr_chunk_check. */
    uint64_t start;
    uint64_t end; /* this may lie a little past its last page */
    hr_codec codec;
};

/* The field's own chunk, or the first within it. */
struct hr_chunk hr_chunk_of(const struct hr_data_file *file, size_t group, uint32_t field);

/* Finds its bytes, and fails unless they can be decoded. It must have a row. */
int hr_chunk_check(struct hr_chunk *chunk);

/* Sets an error of the format that names the chunk. */
void hr_chunk_set_error(const struct hr_chunk *chunk, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define hr_chunk_fail(chunk, ...) (hr_chunk_set_error(chunk, __VA_ARGS__), -EBADMSG)

/* About the scratch memory that some of its pages take. */
uint64_t hr_chunk_scratch(const struct hr_chunk *chunk, uint64_t decoded_size, uint64_t values);

/* Likewise for all of them. */
uint64_t hr_chunk_whole_scratch(const struct hr_chunk *chunk);

/* Counts are -1 if they are unknown. */
struct hr_statistics {
    struct hr_thrift_binary min;
    struct hr_thrift_binary max;
    struct hr_thrift_binary signed_min; /* this and the next are the old fields */
    struct hr_thrift_binary signed_max;
    int64_t null_count;
    int64_t nan_count;
    int64_t distinct_count;
};

struct hr_statistics hr_chunk_statistics(const struct hr_chunk *chunk);

/* The `size` of hr_columnar_format. */
struct hr_field_size hr_parquet_field_size(const struct hr_data_file *file, size_t group,
                                           uint32_t field);

#endif
