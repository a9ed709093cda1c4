/* The C interface of Parquet and ORC. The Python tests cover the formats. */
#include <pthread.h>
#include <string.h>

#include "base/text.h"
#include "headrace/columnar.h"
#include "support/gpu.h"

#define GROUPS 3
#define GROUP_ROWS 4
#define ROWS (GROUPS * GROUP_ROWS)

/* The types of Thrift's compact protocol, and Parquet's numbers for what the file has. */
enum {
    I32 = 5,
    I64 = 6,
    BINARY = 8,
    LIST = 9,
    STRUCT = 12
};
enum {
    INT64 = 2,
    REQUIRED = 0,
    REPEATED = 2,
    PLAIN_VALUES = 0,
    RLE = 3,
    UNCOMPRESSED = 0,
    DATA_PAGE = 0
};

static void put_byte(struct hr_text *out, unsigned byte)
{
    hr_text_append(out, &(uint8_t){(uint8_t)byte}, 1);
}

/* Fields are named by the step from the id of the one before. */
static void put_field(struct hr_text *out, unsigned step, unsigned type)
{
    put_byte(out, step << 4 | type);
}

static void put_number(struct hr_text *out, unsigned step, unsigned type, uint64_t number)
{
    put_field(out, step, type);
    for (number *= 2; number >= 0x80; number >>= 7) {
        put_byte(out, number | 0x80);
    }
    put_byte(out, number);
}

static void put_list(struct hr_text *out, unsigned step, unsigned count, unsigned type)
{
    put_field(out, step, LIST);
    put_byte(out, count << 4 | type);
}

static void put_name(struct hr_text *out, const char *name)
{
    put_byte(out, strlen(name));
    hr_text_add(out, name);
}

static void end_struct(struct hr_text *out)
{
    put_byte(out, 0);
}

/* Column k has 0, 1, 2 and so on. Each row of the list column has k * 10 and k * 10 + 1. */
static const char *const names[] = {"k", "pair"};

static void put_page(struct hr_text *out, unsigned group, bool is_list)
{
    static const uint8_t repetitions[] = {2, 0, 0, 0, 3, 0xAA};
    static const uint8_t definitions[] = {2, 0, 0, 0, 4 * GROUP_ROWS, 1};
    unsigned count = is_list ? 2 * GROUP_ROWS : GROUP_ROWS;
    size_t size =
        (count * sizeof(int64_t)) + (is_list ? sizeof repetitions + sizeof definitions : 0);
    put_number(out, 1, I32, DATA_PAGE);
    put_number(out, 1, I32, size);
    put_number(out, 1, I32, size);
    put_field(out, 2, STRUCT);
    put_number(out, 1, I32, count);
    put_number(out, 1, I32, PLAIN_VALUES);
    put_number(out, 1, I32, RLE);
    put_number(out, 1, I32, RLE);
    end_struct(out);
    end_struct(out);
    if (is_list) {
        hr_text_append(out, repetitions, sizeof repetitions);
        hr_text_append(out, definitions, sizeof definitions);
    }
    for (unsigned i = 0; i < count; i++) {
        int64_t k = (group * GROUP_ROWS) + (is_list ? i / 2 : i);
        hr_text_append(out, &(int64_t){is_list ? (k * 10) + (i % 2) : k}, sizeof k);
    }
}

/* Adds its page to the file, and its description to the footer. */
static void put_chunk(struct hr_text *file, struct hr_text *footer, unsigned group, bool is_list)
{
    size_t start = file->length;
    put_page(file, group, is_list);
    put_number(footer, 2, I64, start);
    put_field(footer, 1, STRUCT);
    put_number(footer, 1, I32, INT64);
    put_list(footer, 1, 1, I32);
    put_byte(footer, PLAIN_VALUES);
    put_list(footer, 1, 1, BINARY);
    put_name(footer, names[is_list]);
    put_number(footer, 1, I32, UNCOMPRESSED);
    put_number(footer, 1, I64, is_list ? 2 * GROUP_ROWS : GROUP_ROWS);
    put_number(footer, 1, I64, file->length - start);
    put_number(footer, 1, I64, file->length - start);
    put_number(footer, 2, I64, start);
    end_struct(footer);
    end_struct(footer);
}

static void put_schema(struct hr_text *footer)
{
    put_list(footer, 1, 3, STRUCT);
    put_field(footer, 4, BINARY);
    put_name(footer, "root");
    put_number(footer, 1, I32, 2);
    end_struct(footer);
    for (unsigned i = 0; i < 2; i++) {
        put_number(footer, 1, I32, INT64);
        put_number(footer, 2, I32, i == 0 ? REQUIRED : REPEATED);
        put_field(footer, 1, BINARY);
        put_name(footer, names[i]);
        end_struct(footer);
    }
}

/* The caller frees its data. */
static hr_input tiny_file(void)
{
    struct hr_text file = {0};
    struct hr_text footer = {0};
    hr_text_add(&file, "PAR1");
    put_number(&footer, 1, I32, 1);
    put_schema(&footer);
    put_number(&footer, 1, I64, (uint64_t)ROWS);
    put_list(&footer, 1, GROUPS, STRUCT);
    for (unsigned group = 0; group < GROUPS; group++) {
        size_t start = file.length;
        put_list(&footer, 1, 2, STRUCT);
        put_chunk(&file, &footer, group, false);
        put_chunk(&file, &footer, group, true);
        put_number(&footer, 1, I64, file.length - start);
        put_number(&footer, 1, I64, GROUP_ROWS);
        end_struct(&footer);
    }
    end_struct(&footer);
    hr_text_append(&file, footer.data, footer.length);
    hr_text_append(&file, &(uint32_t){(uint32_t)footer.length}, sizeof(uint32_t));
    hr_text_add(&file, "PAR1");
    assert_ok(hr_text_check(&file));
    free(footer.data);
    hr_input input = HR_INPUT_INIT;
    input.data = file.data;
    input.length = file.length;
    return input;
}

/* Frees the table. */
static void assert_rows(hr_table *table, const int64_t *keys, size_t count)
{
    hr_table *host;
    assert_ok(hr_table_to_host(table, &host));
    hr_table_free(table);
    const hr_column *k = hr_table_column(host, 0);
    const hr_column *pair = hr_table_column(host, 1);
    assert_null(hr_table_column(host, 2));
    assert_int_equal(hr_table_row_count(host), count);
    assert_int_equal(pair->kind, HR_COLUMN_LIST);
    assert_int_equal(pair->length, count);
    assert_int_equal(pair->child_count, 1);
    assert_null(pair->validity);
    assert_string_equal(pair->children[0]->type, "int64");
    assert_int_equal(pair->children[0]->length, 2 * count);
    assert_int_equal(((const int32_t *)pair->values)[count], 2 * count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(((const int64_t *)k->values)[i], keys[i]);
        assert_int_equal(((const int32_t *)pair->values)[i], 2 * i);
        assert_int_equal(((const int64_t *)pair->children[0]->values)[(2 * i) + 1],
                         (keys[i] * 10) + 1);
    }
    hr_table_free(host);
}

static const int64_t all_keys[ROWS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

static void a_nested_table_is_the_same_on_the_host_and_a_gpu(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    for (int device = HR_DEVICE_HOST; device <= 0; device++) {
        hr_table *table;
        assert_ok(hr_read_parquet(&input, 1, device, NULL, NULL, &table, NULL));
        assert_int_equal(hr_table_device(table), device);
        assert_rows(table, all_keys, HR_COUNT_OF(all_keys));
    }
    free((void *)input.data);
}

static void a_row_is_kept_if_it_meets_all_conditions_of_any_alternative(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    const hr_literal values[] = {
        {HR_LITERAL_NUMBER, "2.5", 0}, {HR_LITERAL_ANY, "55", 1}, {HR_LITERAL_NUMBER, "11", 0}};
    const hr_condition filters[] = {{"k", HR_GREATER, 0, &values[0], 1},
                                    {"k", HR_IN, 1, &values[1], 2},
                                    {"k", HR_LESS, 0, &values[1], 1}};
    hr_columnar_options options = HR_COLUMNAR_OPTIONS_INIT;
    options.filters = filters;
    for (int device = HR_DEVICE_HOST; device <= 0; device++) {
        hr_table *table;
        options.filter_count = 3;
        assert_ok(hr_read_parquet(&input, 1, device, &options, NULL, &table, NULL));
        assert_rows(table, (const int64_t[]){3, 4, 5, 11}, 4);
    }
    const hr_condition none = {"k", HR_GREATER, 0, &values[2], 1};
    options.filters = &none;
    options.filter_count = 1;
    hr_table *table;
    assert_ok(hr_read_parquet(&input, 1, 0, &options, NULL, &table, NULL));
    assert_rows(table, all_keys, 0);
    free((void *)input.data);
}

static void a_table_of_no_columns_has_rows(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    hr_columnar_options options = HR_COLUMNAR_OPTIONS_INIT;
    options.columns = names;
    hr_table *table;
    hr_table *host;
    struct ArrowDeviceArray array;
    assert_ok(hr_read_parquet(&input, 1, 0, &options, NULL, &table, NULL));
    assert_ok(hr_table_to_host(table, &host));
    assert_ok(hr_table_export(host, HR_ALL_COLUMNS, NULL, &array));
    assert_int_equal(array.array.length, ROWS);
    assert_int_equal(array.array.n_children, 0);
    array.array.release(&array.array);
    hr_table_free(host);
    hr_table_free(table);
    free((void *)input.data);
}

static void a_scans_batches_outlive_it_and_its_end_is_final(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    hr_columnar_options options = HR_COLUMNAR_OPTIONS_INIT;
    options.batch_bytes = 1;
    hr_scan *scan;
    assert_ok(hr_scan_parquet(&input, 1, 0, &options, NULL, &scan));
    assert_int_equal(hr_scan_device(scan), 0);
    assert_rows(hr_table_retain(hr_scan_schema(scan)), all_keys, 0);
    hr_table *batches[ROWS + 1];
    size_t count = 0;
    while (count <= (size_t)ROWS && hr_scan_next(scan, NULL, &batches[count], NULL) == 0) {
        count++;
    }
    assert_in_range(count, 2, ROWS);
    assert_int_equal(hr_scan_next(scan, NULL, &batches[count], NULL), HR_END);
    hr_scan_close(scan);
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        size_t added = hr_table_row_count(batches[i]);
        assert_in_range(added, 1, (size_t)ROWS - rows);
        assert_rows(batches[i], all_keys + rows, added);
        rows += added;
    }
    assert_int_equal(rows, ROWS);
    free((void *)input.data);
}

static void a_lists_values_outlive_the_stream_that_they_came_from(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    hr_scan *scan;
    struct ArrowArrayStream stream;
    struct ArrowSchema schema;
    struct ArrowArray batch;
    assert_ok(hr_scan_parquet(&input, 1, 0, NULL, NULL, &scan));
    assert_error(hr_scan_export_stream(scan, NULL, NULL), EINVAL, "one place");
    assert_ok(hr_scan_export_stream(scan, &stream, NULL));
    assert_int_equal(stream.get_schema(&stream, &schema), 0);
    assert_int_equal(stream.get_next(&stream, &batch), 0);
    stream.release(&stream);
    assert_string_equal(schema.children[1]->format, "+l");
    assert_string_equal(schema.children[1]->children[0]->format, "l");
    assert_int_equal(schema.children[0]->flags, 0);
    schema.release(&schema);
    struct ArrowArray values = *batch.children[1]->children[0];
    batch.children[1]->children[0]->release = NULL;
    batch.release(&batch);
    assert_int_equal(((const int64_t *)values.buffers[1])[3], 11);
    values.release(&values);
    free((void *)input.data);
}

static void bad_arguments_and_files_are_refused(void **state)
{
    (void)state;
    hr_input input = tiny_file();
    hr_columnar_options options = HR_COLUMNAR_OPTIONS_INIT;
    hr_table *table;
    hr_scan *scan;
    assert_error(hr_read_parquet(&input, 1, 0, &(hr_columnar_options){0}, NULL, &table, NULL),
                 EINVAL, "_INIT");
    assert_error(hr_read_parquet(&input, 1, 99, NULL, NULL, &table, NULL), ENODEV, "");
    assert_error(hr_read_orc(&input, 1, HR_DEVICE_PINNED, NULL, NULL, &table, NULL), EINVAL,
                 "device");
    options.columns = (const char *const[]){"absent"};
    options.column_count = 1;
    assert_error(hr_scan_parquet(&input, 1, 0, &options, NULL, &scan), EINVAL, "'absent'");
    assert_null(scan);
    assert_error(hr_read_orc(&input, 1, 0, NULL, NULL, &table, NULL), EBADMSG, "ORC");
    assert_error(hr_scan_orc(&input, 1, 0, NULL, NULL, &scan), EBADMSG, "ORC");
    input.length--;
    assert_error(hr_read_parquet(&input, 1, 0, NULL, NULL, &table, NULL), EBADMSG, "");
    assert_null(table);
    hr_scan_close(NULL);
    free((void *)input.data);
}

/* Enough for several batches, and for footers that are read side by side. */
#define COPIES 3

static struct sample tiny_sample(void)
{
    hr_input input = tiny_file();
    struct sample sample = sample_create(input.length);
    assert_int_equal(pwrite(sample.fd, input.data, input.length, 0), input.length);
    free((void *)input.data);
    return sample;
}

/* Keeps the last two rows of each copy. */
static int read_copies(const struct sample *sample, int device, const hr_options *options,
                       hr_table **table)
{
    hr_input inputs[COPIES];
    for (size_t i = 0; i < COPIES; i++) {
        inputs[i] = (hr_input)HR_INPUT_INIT;
        inputs[i].path = sample->path;
    }
    hr_columnar_options columnar = HR_COLUMNAR_OPTIONS_INIT;
    columnar.filters =
        &(hr_condition){"k", HR_GREATER, 0, &(hr_literal){HR_LITERAL_NUMBER, "9", 0}, 1};
    columnar.filter_count = 1;
    return hr_read_parquet(inputs, COPIES, device, &columnar, options, table, NULL);
}

static const int64_t kept_keys[2 * COPIES] = {10, 11, 10, 11, 10, 11};

static void a_failure_of_any_driver_call_is_an_error_and_leaks_nothing(void **state)
{
    (void)state;
    static const char *const calls[] = {"cuLaunchKernel", "cuEventRecord", "cuMemAlloc"};
    const struct double_controls *controls = need_double();
    struct sample sample = tiny_sample();
    int descriptors = count_entries("/proc/self/fd");
    for (size_t call = 0; call < HR_COUNT_OF(calls); call++) {
        for (int skip = 0, rc = -1; rc < 0; skip += 3) {
            controls->fail_call(calls[call], skip, 1, CUDA_ERROR_LAUNCH_FAILED);
            hr_table *table;
            rc = read_copies(&sample, 0, NULL, &table);
            assert_true(rc == 0 || hr_last_error()->kind == HR_ERROR_GPU);
            controls->fail_call(NULL, 0, 0, 0);
            assert_true(rc < 0 || skip > 0);
            if (rc == 0) {
                assert_rows(table, kept_keys, HR_COUNT_OF(kept_keys));
            }
        }
    }
    assert_true(count_entries("/proc/self/fd") <= descriptors + 1); /* the statistics take one */
    struct double_counters counters;
    uint64_t deadline = hr_now() + (10 * HR_SECOND);
    for (controls->count(&counters); counters.device_bytes > 0; controls->count(&counters)) {
        assert_true(hr_now() < deadline); /* scratch memory is kept for a while */
        hr_sleep(10 * HR_MILLISECOND);
    }
    sample_destroy(&sample);
}

static void a_read_that_finds_the_gpu_full_tries_again_with_less_scratch_memory(void **state)
{
    (void)state;
    const struct double_controls *controls = need_double();
    struct sample sample = tiny_sample();
    hr_table *table;
    controls->fail_call("cuMemAlloc", 0, 2, CUDA_ERROR_OUT_OF_MEMORY);
    assert_ok(read_copies(&sample, 0, NULL, &table));
    assert_rows(table, kept_keys, HR_COUNT_OF(kept_keys));
    controls->fail_call("cuMemAlloc", 0, 99, CUDA_ERROR_OUT_OF_MEMORY);
    assert_error(read_copies(&sample, 0, NULL, &table), ENOMEM, "no room");
    sample_destroy(&sample);
}

struct reader {
    const struct sample *sample;
    pthread_t thread;
    hr_table *table;
    int device;
    int rc;
};

static void *run_reader(void *argument)
{
    struct reader *reader = argument;
    reader->rc = read_copies(reader->sample, reader->device, NULL, &reader->table);
    return NULL;
}

static void many_threads_may_read_at_once(void **state)
{
    (void)state;
    struct sample sample = tiny_sample();
    struct reader readers[6];
    for (size_t i = 0; i < HR_COUNT_OF(readers); i++) {
        readers[i] = (struct reader){&sample, .device = i % 2 == 0 ? HR_DEVICE_HOST : 0};
        assert_int_equal(pthread_create(&readers[i].thread, NULL, run_reader, &readers[i]), 0);
    }
    for (size_t i = 0; i < HR_COUNT_OF(readers); i++) {
        pthread_join(readers[i].thread, NULL);
        assert_int_equal(readers[i].rc, 0);
        assert_rows(readers[i].table, kept_keys, HR_COUNT_OF(kept_keys));
    }
    sample_destroy(&sample);
}

static bool give_up(void *user_data, uint64_t nbytes)
{
    (void)user_data, (void)nbytes;
    return false;
}

static void a_read_can_be_cancelled_while_the_gpu_works(void **state)
{
    (void)state;
    struct sample sample = tiny_sample();
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = give_up;
    hr_table *table;
    need_double()->delay_copies(100000);
    assert_error(read_copies(&sample, 0, &options, &table), ECANCELED, "");
    assert_null(table);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_nested_table_is_the_same_on_the_host_and_a_gpu),
        TEST(a_row_is_kept_if_it_meets_all_conditions_of_any_alternative),
        TEST(a_table_of_no_columns_has_rows),
        TEST(a_scans_batches_outlive_it_and_its_end_is_final),
        TEST(a_lists_values_outlive_the_stream_that_they_came_from),
        TEST(bad_arguments_and_files_are_refused),
        TEST(a_failure_of_any_driver_call_is_an_error_and_leaks_nothing),
        TEST(a_read_that_finds_the_gpu_full_tries_again_with_less_scratch_memory),
        TEST(many_threads_may_read_at_once),
        TEST(a_read_can_be_cancelled_while_the_gpu_works),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
