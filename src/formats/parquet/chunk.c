#include "formats/parquet/chunk.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define MAX_DICTIONARY_HEADER 100
#define MAX_CLAIM ((uint64_t)1 << 48) /* so that sums and products of claims cannot overflow */
#define USUAL_STRING_SIZE 16

enum parquet_codec {
    PARQUET_UNCOMPRESSED,
    PARQUET_SNAPPY,
    PARQUET_GZIP,
    PARQUET_LZO,
    PARQUET_BROTLI,
    PARQUET_LZ4,
    PARQUET_ZSTD,
    PARQUET_LZ4_RAW,
};

struct hr_chunk hr_chunk_of(const struct hr_data_file *file, size_t group, uint32_t field)
{
    const struct hr_parquet_footer *footer = hr_footer_of(file);
    uint32_t column = footer->places[field].column;
    return (struct hr_chunk){.file = (struct hr_data_file *)file,
                             .group = group,
                             .rows = file->group_rows[group],
                             .column = &footer->columns[column],
                             .claims = &footer->chunks[(group * footer->column_count) + column]};
}

void hr_chunk_set_error(const struct hr_chunk *chunk, const char *format, ...)
{
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    hr_error_set(HR_ERROR_FORMAT, EBADMSG, "column '%s' of row group %zu: %s",
                 chunk->column->leaf.path, chunk->group, cause);
}

static int choose_codec(struct hr_chunk *chunk)
{
    static const hr_codec codecs[] = {
        [PARQUET_UNCOMPRESSED] = HR_CODEC_NONE, [PARQUET_SNAPPY] = HR_CODEC_SNAPPY,
        [PARQUET_GZIP] = HR_CODEC_GZIP,         [PARQUET_BROTLI] = HR_CODEC_BROTLI,
        [PARQUET_LZ4] = HR_CODEC_HADOOP_LZ4,    [PARQUET_ZSTD] = HR_CODEC_ZSTD,
        [PARQUET_LZ4_RAW] = HR_CODEC_LZ4,
    };
    int32_t codec = chunk->claims->codec;
    if (codec == PARQUET_LZO) {
        return hr_chunk_fail(chunk, "it is compressed with LZO, which is not supported");
    }
    if ((uint32_t)codec >= HR_COUNT_OF(codecs)) {
        return hr_chunk_fail(chunk, "it is compressed with the unknown codec %" PRId32, codec);
    }
    chunk->codec = codecs[codec];
    return 0;
}

/* Writers that record no dictionary offset, or a senseless one, start at the data's offset. */
static int locate(struct hr_chunk *chunk)
{
    const struct hr_parquet_chunk *claims = chunk->claims;
    uint64_t file_size = chunk->file->size;
    bool has_dictionary =
        claims->dictionary_offset >= HR_PARQUET_MAGIC_SIZE &&
        (claims->dictionary_offset < claims->data_offset || claims->data_offset == 0);
    int64_t start = has_dictionary ? claims->dictionary_offset : claims->data_offset;
    if (start < HR_PARQUET_MAGIC_SIZE || (uint64_t)start > file_size || claims->size <= 0 ||
        (uint64_t)claims->size > file_size - (uint64_t)start) {
        return hr_chunk_fail(chunk,
                             "the footer gives it %" PRId64 " bytes at offset %" PRId64
                             ", where no pages can be",
                             claims->size, start);
    }
    chunk->start = (uint64_t)start;
    chunk->end = chunk->start + (uint64_t)claims->size;
    if (hr_footer_of(chunk->file)->faults.omits_dictionary_header) {
        chunk->end = hr_min(chunk->end + MAX_DICTIONARY_HEADER, file_size);
    }
    return 0;
}

int hr_chunk_check(struct hr_chunk *chunk)
{
    const struct hr_parquet_chunk *claims = chunk->claims;
    const struct hr_parquet_leaf *leaf = &chunk->column->leaf;
    if (claims->is_encrypted) {
        return hr_chunk_fail(chunk, "it is encrypted, which is not supported");
    }
    if (claims->is_elsewhere) {
        return hr_chunk_fail(chunk, "it lies in another file, as in a summary named _metadata; "
                                    "read the data files themselves");
    }
    if (claims->type != (int32_t)leaf->type) {
        return hr_chunk_fail(chunk, "its physical type is not that of the schema");
    }
    if (claims->value_count < (int64_t)chunk->rows ||
        (leaf->max_repetition == 0 && claims->value_count > (int64_t)chunk->rows)) {
        return hr_chunk_fail(chunk, "it has %" PRId64 " values for %" PRIu64 " rows",
                             claims->value_count, chunk->rows);
    }
    int rc = choose_codec(chunk);
    return rc < 0 ? rc : locate(chunk);
}

static uint64_t bounded(int64_t claim)
{
    return claim < 0 ? 0 : hr_min((uint64_t)claim, MAX_CLAIM);
}

/* Each value may need two levels and a bound, and Zstd needs room for its sequences. */
uint64_t hr_chunk_scratch(const struct hr_chunk *chunk, uint64_t decoded_size, uint64_t values)
{
    uint64_t for_codec = chunk->claims->codec == PARQUET_ZSTD ? decoded_size / 2 : 0;
    return decoded_size + for_codec + (4 * values);
}

uint64_t hr_chunk_whole_scratch(const struct hr_chunk *chunk)
{
    const struct hr_parquet_chunk *claims = chunk->claims;
    return hr_chunk_scratch(chunk, hr_max(bounded(claims->decoded_size), bounded(claims->size)),
                            bounded(claims->value_count));
}

/* With no place, it has no fields. */
static struct hr_thrift struct_at(const struct hr_chunk *chunk, uint32_t place)
{
    const struct hr_parquet_footer *footer = hr_footer_of(chunk->file);
    return hr_thrift_over(footer->bytes + place, place > 0 ? footer->size - place : 0);
}

struct hr_statistics hr_chunk_statistics(const struct hr_chunk *chunk)
{
    struct hr_statistics statistics = {.null_count = -1, .nan_count = -1, .distinct_count = -1};
    struct hr_thrift thrift = struct_at(chunk, chunk->claims->statistics);
    for (struct hr_thrift_field field = {0}; hr_thrift_next(&thrift, &field);) {
        switch (field.key) {
        case HR_THRIFT_KEY(1, BINARY):
            statistics.signed_max = hr_thrift_binary(&thrift);
            break;
        case HR_THRIFT_KEY(2, BINARY):
            statistics.signed_min = hr_thrift_binary(&thrift);
            break;
        case HR_THRIFT_KEY(3, INT):
            statistics.null_count = hr_thrift_int(&thrift);
            break;
        case HR_THRIFT_KEY(4, INT):
            statistics.distinct_count = hr_thrift_int(&thrift);
            break;
        case HR_THRIFT_KEY(5, BINARY):
            statistics.max = hr_thrift_binary(&thrift);
            break;
        case HR_THRIFT_KEY(6, BINARY):
            statistics.min = hr_thrift_binary(&thrift);
            break;
        case HR_THRIFT_KEY(9, INT):
            statistics.nan_count = hr_thrift_int(&thrift);
            break;
        default:
            hr_thrift_skip(&thrift, &field);
        }
    }
    return statistics;
}

struct size_statistics {
    int64_t text;       /* or -1 */
    uint64_t positions; /* those that repeat at the depth asked for or above, or 0 */
};

static struct size_statistics parse_size_statistics(const struct hr_chunk *chunk, unsigned depth)
{
    struct size_statistics sizes = {.text = -1};
    struct hr_thrift thrift = struct_at(chunk, chunk->claims->size_statistics);
    for (struct hr_thrift_field field = {0}; hr_thrift_next(&thrift, &field);) {
        if (field.key == HR_THRIFT_KEY(1, INT)) {
            sizes.text = hr_thrift_int(&thrift);
        } else if (field.key == HR_THRIFT_KEY(2, LIST)) {
            size_t count = hr_thrift_list(&thrift, HR_THRIFT_INT);
            for (size_t level = 0; level < count; level++) {
                uint64_t positions = bounded(hr_thrift_int(&thrift));
                sizes.positions += level <= depth ? positions : 0;
            }
        } else {
            hr_thrift_skip(&thrift, &field);
        }
    }
    return sizes;
}

/* A guess, from the lengths of its bounds and the size of its dictionary. */
static uint64_t usual_string_size(const struct hr_parquet_chunk *claims,
                                  const struct hr_statistics *statistics)
{
    uint64_t size = statistics->max.bytes != NULL
                        ? hr_divide_up(statistics->min.size + statistics->max.size, 2)
                        : USUAL_STRING_SIZE;
    if (statistics->distinct_count > 0 && claims->dictionary_offset > 0 &&
        claims->dictionary_offset < claims->data_offset) {
        uint64_t stored = (uint64_t)(claims->data_offset - claims->dictionary_offset);
        uint64_t each = stored / (uint64_t)statistics->distinct_count;
        size = each > 2 * USUAL_STRING_SIZE ? hr_max(size, each) : size;
    }
    return size;
}

static bool may_use(const struct hr_parquet_chunk *claims, enum hr_encoding encoding)
{
    return claims->encodings == 0 || (claims->encodings & (1U << encoding)) != 0;
}

static void estimate_text(const struct hr_chunk *chunk, struct hr_field_size *size)
{
    const struct hr_parquet_chunk *claims = chunk->claims;
    struct hr_statistics statistics = hr_chunk_statistics(chunk);
    uint64_t values = bounded(claims->value_count);
    values -= hr_min(values, bounded(statistics.null_count));
    size->text = bounded(claims->decoded_size);
    size->is_text_bound = claims->dictionary_offset <= 0 && !may_use(claims, HR_PLAIN_DICTIONARY) &&
                          !may_use(claims, HR_RLE_DICTIONARY) &&
                          !may_use(claims, HR_DELTA_BYTE_ARRAY);
    if (!size->is_text_bound) {
        uint64_t each = hr_min(usual_string_size(claims, &statistics), MAX_CLAIM / (values + 1));
        size->text = hr_max(size->text, values * each);
    } else if (!may_use(claims, HR_DELTA_LENGTH_BYTE_ARRAY) && statistics.null_count >= 0 &&
               chunk->column->leaf.max_definition <= 1 && chunk->column->leaf.max_repetition == 0 &&
               size->text >= 4 * values) {
        size->text -= 4 * values; /* the length before each value */
    }
}

struct hr_field_size hr_parquet_field_size(const struct hr_data_file *file, size_t group,
                                           uint32_t field)
{
    struct hr_chunk chunk = hr_chunk_of(file, group, field);
    unsigned depth = hr_footer_of(file)->places[field].depth;
    bool has_text = hr_kind_has_text(file->schema.fields[field].type.kind);
    struct size_statistics known = {.text = -1};
    if (depth > 0 || has_text) {
        known = parse_size_statistics(&chunk, depth);
    }
    struct hr_field_size size = {.entries = chunk.rows};
    if (depth > 0) {
        uint64_t values = bounded(chunk.claims->value_count);
        size.entries = known.positions > 0 ? hr_min(known.positions, values) : values;
    }
    if (chunk.column->field == field) {
        size.stored = hr_min(bounded(chunk.claims->size), file->size);
        size.scratch = hr_chunk_whole_scratch(&chunk);
    }
    if (has_text && known.text >= 0) {
        size.text = bounded(known.text);
        size.is_text_bound = true;
    } else if (has_text) {
        estimate_text(&chunk, &size);
    }
    return size;
}
