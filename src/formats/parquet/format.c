/* Opens Parquet files, and gives their format to the dataset. */
#include <inttypes.h>
#include <string.h>

#include "dataset/dataset.h"
#include "formats/parquet/chunk_map.h"
#include "formats/parquet/slice.h"
#include "formats/parquet/zones.h"
#include "input/head.h"

#define MAGIC "PAR1"
#define ENCRYPTED_MAGIC "PARE"
#define TRAILER_SIZE (sizeof(uint32_t) + HR_PARQUET_MAGIC_SIZE)
#define MAX_FOOTER_SIZE HR_GIB
#define LOCAL_TAIL (4 * HR_KIB)

static bool is_magic(const void *bytes, const char *magic)
{
    return memcmp(bytes, magic, strlen(magic)) == 0;
}

/* Says what a file is that does not end as Parquet does. */
static int refuse(struct hr_data_file *file, struct hr_call *call)
{
    struct hr_head head = {.file_size = file->size};
    head.length = hr_min(file->size, sizeof head.bytes - 1);
    int rc = head.length > 0 ? hr_data_file_read(file, call, 0, head.length, head.bytes) : 0;
    if (rc < 0) {
        return rc;
    }
    if (is_magic(head.bytes, MAGIC) || is_magic(head.bytes, ENCRYPTED_MAGIC)) {
        return hr_fail_format("it has no footer, so it is truncated or is still being written");
    }
    rc = hr_head_refuse_impostor(&head, "a Parquet file");
    const char *why = is_magic(head.bytes, "ORC")      ? "it is an ORC file"
                      : is_magic(head.bytes, "ARROW1") ? "it is an Arrow or Feather file"
                                                       : "it neither starts nor ends with " MAGIC;
    return rc < 0 ? rc : hr_fail_format("it is not a Parquet file: %s", why);
}

/* A second request to a server costs more than a generous guess. A second local read does not. */
static uint64_t guess_tail_size(const struct hr_data_file *file)
{
    uint64_t guess =
        hr_is_remote(file) ? hr_clamp(file->size / 1024, 32 * HR_KIB, 2 * HR_MIB) : LOCAL_TAIL;
    return hr_min(guess, file->size);
}

/* `tail` has the file's last `known` bytes. */
static int take_footer(struct hr_data_file *file, struct hr_call *call, const uint8_t *tail,
                       uint64_t known)
{
    struct hr_parquet_footer *footer = hr_footer_of(file);
    const uint8_t *trailer = tail + known - TRAILER_SIZE;
    if (is_magic(trailer + sizeof footer->size, ENCRYPTED_MAGIC)) {
        return hr_fail_format("it is encrypted, which is not supported");
    }
    if (!is_magic(trailer + sizeof footer->size, MAGIC)) {
        return refuse(file, call);
    }
    memcpy(&footer->size, trailer, sizeof footer->size);
    if (footer->size == 0 || footer->size > file->size - TRAILER_SIZE - HR_PARQUET_MAGIC_SIZE) {
        return hr_fail_format("its footer is damaged: it claims %" PRIu32 " of the file's %" PRIu64
                              " bytes",
                              footer->size, file->size);
    }
    if (footer->size > MAX_FOOTER_SIZE) {
        return hr_fail_format("its footer has %" PRIu32 " bytes, and the limit is 1 GiB",
                              footer->size);
    }
    footer->offset = file->size - TRAILER_SIZE - footer->size;
    footer->bytes = malloc(footer->size);
    if (footer->bytes == NULL) {
        return hr_fail_no_memory();
    }
    uint64_t kept = hr_min(footer->size, known - TRAILER_SIZE);
    uint64_t missing = footer->size - kept;
    memcpy(footer->bytes + missing, trailer - kept, kept);
    return missing > 0 ? hr_data_file_read(file, call, footer->offset, missing, footer->bytes) : 0;
}

static int open_file(struct hr_data_file *file, struct hr_call *call, unsigned timestamp_scale)
{
    if (file->size < HR_PARQUET_MAGIC_SIZE + TRAILER_SIZE) {
        return refuse(file, call);
    }
    uint64_t known = guess_tail_size(file);
    uint8_t *tail = malloc(known);
    file->footer = calloc(1, sizeof(struct hr_parquet_footer));
    int rc = tail == NULL || file->footer == NULL
                 ? hr_fail_no_memory()
                 : hr_data_file_read(file, call, file->size - known, known, tail);
    rc = rc != 0 ? rc : take_footer(file, call, tail, known);
    free(tail);
    return rc != 0 ? rc : hr_parquet_footer_parse(file, timestamp_scale);
}

static void close_file(struct hr_data_file *file)
{
    struct hr_parquet_footer *footer = hr_footer_of(file);
    if (footer == NULL) {
        return;
    }
    for (uint32_t i = 0; i < footer->column_count; i++) {
        free((char *)footer->columns[i].leaf.path);
        if (footer->maps != NULL) {
            hr_chunk_map_clear(&footer->maps[i]);
        }
    }
    for (size_t i = 0; i < HR_COUNT_OF(footer->windows); i++) {
        free(footer->windows[i].bytes);
    }
    free(footer->maps);
    free(footer->chunks);
    free(footer->places);
    free(footer->columns);
    free(footer->bytes);
    free(footer);
    free(file->group_rows);
    file->footer = NULL;
    file->group_rows = NULL;
}

static const struct hr_columnar_format parquet = {
    .title = "Parquet",
    .usual = "*.@(parquet|parq|pq|pqt)",
    .cuts_groups = true,
    .open = open_file,
    .close = close_file,
    .size = hr_parquet_field_size,
    .zones = hr_parquet_zones,
    .add = hr_parquet_add_slice,
};

int hr_read_parquet(const hr_input *inputs, size_t count, int device,
                    const hr_columnar_options *columnar, const hr_options *options,
                    hr_table **table, hr_report *report)
{
    return hr_dataset_read(&parquet, inputs, count, device, columnar, options, table, report);
}

int hr_scan_parquet(const hr_input *inputs, size_t count, int device,
                    const hr_columnar_options *columnar, const hr_options *options, hr_scan **scan)
{
    return hr_dataset_scan(&parquet, inputs, count, device, columnar, options, scan);
}
