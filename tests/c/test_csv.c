/* The CSV reader's C interface, its memory and its failures. The Python tests cover the format. */
#include <stdio.h>
#include <sys/mman.h>

#include "fuzz/csv.h"
#include "support/damage.h"
#include "support/gpu.h"

#define ROOM 1024

static hr_file *file_of(const char *text, size_t size)
{
    int fd = memfd_create("csv", 0);
    assert_int_equal(write(fd, text, size), size);
    hr_file *file;
    assert_ok(hr_open_fd(fd, "r", &file));
    close(fd);
    return file;
}

/* Its rows get shorter, so that the table must grow, and the last one widens a column. */
static hr_file *numbered_file(unsigned rows)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    assert_non_null(stream);
    fputs("n,x,s\n", stream);
    for (unsigned i = 0; i < rows; i++) {
        fprintf(stream, "%u,%s,\"%*s\n%u\"\n", i, i + 1 < rows ? "1" : "0.5", i < rows / 4 ? 40 : 1,
                "", i);
    }
    fclose(stream);
    hr_file *file = file_of(text, size);
    free(text);
    return file;
}

static hr_csv_options in_batches_of(uint64_t bytes)
{
    hr_csv_options options = HR_CSV_OPTIONS_INIT;
    options.sample_bytes = 1;
    options.batch_bytes = bytes;
    return options;
}

static void threads_and_kernels_give_the_same_table(void **state)
{
    (void)state;
    const unsigned rows = 12000;
    hr_file *file = numbered_file(rows);
    hr_csv_options options = in_batches_of(150 * HR_KIB);
    hr_table *host;
    hr_table *gpu;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_configure("threads", "4"));
    assert_ok(hr_read_csv(file, HR_DEVICE_HOST, &options, NULL, &host, NULL));
    assert_ok(hr_read_csv(file, 0, &options, NULL, &gpu, &report));
    assert_true(tables_are_equal(host, gpu));
    assert_int_equal(hr_table_device(gpu), 0);
    assert_int_equal(report.routes[HR_ROUTE_BUFFERED], report.nbytes);
    assert_int_equal(hr_table_row_count(host), rows);
    assert_string_equal(hr_table_column(host, 1)->type, "float64");
    for (unsigned i = 0; i < rows; i++) {
        assert_int_equal(((const int64_t *)hr_table_column(host, 0)->values)[i], i);
    }
    assert_null(hr_table_column(host, 3));
    hr_table_free(host);
    hr_table_free(gpu);
    hr_close(file);
}

static void a_child_outlives_the_array_that_it_was_moved_from(void **state)
{
    (void)state;
    hr_file *file = numbered_file(3);
    hr_table *table;
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
    assert_ok(hr_read_csv(file, HR_DEVICE_HOST, NULL, NULL, &table, NULL));
    assert_error(hr_table_export(table, 3, &schema, &array), EINVAL, "no such");
    assert_ok(hr_table_export(table, HR_ALL_COLUMNS, &schema, &array));
    hr_table_free(table);
    hr_close(file);
    assert_int_equal(array.device_type, ARROW_DEVICE_CPU);
    assert_string_equal(schema.children[1]->format, "g");
    struct ArrowArray child = *array.array.children[1];
    array.array.children[1]->release = NULL;
    array.array.release(&array.array);
    schema.release(&schema);
    assert_true(((const double *)child.buffers[1])[2] == 0.5);
    child.release(&child);
    assert_null(child.release);
}

static void a_scan_gives_the_rows_before_a_fault_and_then_repeats_it(void **state)
{
    (void)state;
    hr_file *file = numbered_file(100);
    hr_csv_options options = in_batches_of(256);
    hr_csv_scan *scan;
    assert_ok(hr_csv_open(file, 0, &options, NULL, &scan));
    hr_close(file);
    assert_string_equal(hr_table_column(hr_csv_schema(scan), 1)->type, "int64");
    uint64_t rows = 0;
    hr_table *table;
    while (hr_csv_next(scan, NULL, &table, NULL) == 0) {
        rows += hr_table_row_count(table);
        hr_table_free(table);
    }
    assert_in_range(rows, 70, 99);
    assert_error(hr_csv_next(scan, NULL, &table, NULL), EBADMSG, "line 200, column 2 ('x')");
    assert_null(table);
    hr_csv_close(scan);
}

struct trickle {
    const uint8_t *bytes;
    size_t left;
};

static int64_t trickle(void *argument, void *buffer, size_t size)
{
    struct trickle *own = argument;
    size = hr_min(hr_min(size, own->left), 1000);
    memcpy(buffer, own->bytes, size);
    *own = (struct trickle){own->bytes + size, own->left - size};
    return (int64_t)size;
}

/* Zstd frames of one stored block each, which need no compressor. The caller frees it. */
static uint8_t *stored_as_zstd(hr_file *file, size_t *size)
{
    const uint32_t block = 200;
    uint64_t text_size;
    assert_ok(hr_file_size(file, &text_size));
    uint8_t *frames = malloc((2 * text_size) + block);
    assert_non_null(frames);
    *size = 0;
    for (uint64_t at = 0; at < text_size; at += block) {
        uint32_t length = (uint32_t)hr_min(block, text_size - at);
        const uint8_t header[] = {
            0x28, 0xB5, 0x2F, 0xFD, 0x20, length, (uint8_t)(length << 3 | 1), length >> 5, 0};
        memcpy(frames + *size, header, sizeof header);
        assert_ok(hr_read(file, frames + *size + sizeof header, length, at, NULL, NULL));
        *size += sizeof header + length;
    }
    return frames;
}

static void inputs_of_every_kind_make_one_table(void **state)
{
    (void)state;
    hr_file *file = numbered_file(2000);
    hr_input files[3] = {HR_INPUT_INIT, HR_INPUT_INIT, HR_INPUT_INIT};
    files[0].file = files[1].file = files[2].file = file;
    hr_csv_options options = in_batches_of(8 * HR_KIB);
    hr_table *expected;
    assert_ok(hr_read_csv_inputs(files, 3, HR_DEVICE_HOST, &options, NULL, &expected, NULL));
    assert_int_equal(hr_table_row_count(expected), 6000);

    size_t size;
    uint8_t *frames = stored_as_zstd(file, &size);
    for (int device = HR_DEVICE_HOST; device <= 0; device++) {
        hr_input inputs[3] = {HR_INPUT_INIT, files[0], HR_INPUT_INIT};
        inputs[0].data = frames;
        inputs[0].length = size;
        inputs[2].read = trickle;
        inputs[2].user_data = &(struct trickle){frames, size};
        hr_table *table;
        assert_ok(hr_read_csv_inputs(inputs, 3, device, &options, NULL, &table, NULL));
        assert_true(tables_are_equal(table, expected));
        hr_table_free(table);
        inputs[0].length--;
        assert_error(hr_read_csv_inputs(inputs, 1, device, &options, NULL, &table, NULL), EBADMSG,
                     "'<memory>': its Zstd data is cut short");
        inputs[0].file = file;
        assert_error(hr_read_csv_inputs(inputs, 1, device, NULL, NULL, &table, NULL), EINVAL,
                     "only one");
    }
    free(frames);
    hr_table_free(expected);
    hr_close(file);
}

static void a_stream_takes_a_scan_over_and_may_be_released_at_any_batch(void **state)
{
    (void)state;
    hr_file *file = numbered_file(300);
    hr_input input = HR_INPUT_INIT;
    size_t size;
    uint8_t *frames = stored_as_zstd(file, &size);
    input.data = frames;
    input.length = size;
    hr_csv_options options = in_batches_of(HR_KIB);
    int code = 0;
    for (int batches = 0; code == 0; batches++) {
        hr_csv_scan *scan;
        struct ArrowArrayStream stream;
        assert_ok(hr_csv_open_inputs(&input, 1, HR_DEVICE_HOST, &options, NULL, &scan));
        assert_error(hr_csv_export_stream(scan, NULL, NULL), EINVAL, "one place");
        assert_ok(hr_csv_export_stream(scan, &stream, NULL));
        int64_t rows = 0;
        struct ArrowArray array;
        for (int i = 0; i < batches && (code = stream.get_next(&stream, &array)) == 0; i++) {
            assert_int_equal(((const int64_t *)array.children[0]->buffers[1])[0], rows);
            rows += array.length;
            array.release(&array);
        }
        if (code != 0) {
            assert_int_equal(stream.get_next(&stream, &array), EINVAL);
            assert_non_null(strstr(stream.get_last_error(&stream), "line 600, column 2 ('x')"));
        }
        stream.release(&stream);
    }
    free(frames);
    hr_close(file);
}

static bool refuse(void *unused, uint64_t nbytes)
{
    (void)unused;
    (void)nbytes;
    return false;
}

static void a_read_can_be_cancelled_and_bad_options_are_refused(void **state)
{
    (void)state;
    hr_file *file = numbered_file(20000);
    hr_csv_options csv = in_batches_of(1);
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = refuse;
    hr_table *table;
    assert_error(hr_read_csv(file, 0, &csv, &options, &table, NULL), ECANCELED, "cancelled");
    assert_null(table);
    assert_error(hr_read_csv(file, 0, &(hr_csv_options){0}, NULL, &table, NULL), EINVAL, "_INIT");
    assert_error(hr_read_csv(file, HR_DEVICE_PINNED, NULL, NULL, &table, NULL), EINVAL, "device");
    assert_error(hr_read_csv(file, 99, NULL, NULL, &table, NULL), ENODEV, "no GPU 99");
    hr_close(file);
}

static void a_failure_of_any_driver_call_is_an_error_or_harmless_and_leaks_nothing(void **state)
{
    (void)state;
    static const char *const calls[] = {"cuMemAlloc", "cuLaunchKernel", "cuMemcpyAsync"};
    const struct double_controls *controls = need_double();
    hr_file *file = numbered_file(30);
    hr_csv_options options = in_batches_of(400);
    hr_table *expected;
    assert_ok(hr_read_csv(file, HR_DEVICE_HOST, &options, NULL, &expected, NULL));
    for (size_t call = 0; call < HR_COUNT_OF(calls); call++) {
        bool has_failed = true;
        for (int skip = 0; has_failed; skip++) {
            controls->fail_call(calls[call], skip, 1, CUDA_ERROR_OUT_OF_MEMORY);
            hr_table *table;
            int rc = hr_read_csv(file, 0, &options, NULL, &table, NULL);
            has_failed = controls->failures() > 0;
            controls->fail_call(NULL, 0, 0, 0);
            assert_true(rc == 0 ? tables_are_equal(table, expected)
                                : has_failed && hr_last_error()->kind == HR_ERROR_GPU);
            hr_table_free(table);
            struct double_counters counters;
            controls->count(&counters);
            assert_int_equal(counters.device_bytes, 0);
        }
    }
    hr_table_free(expected);
    hr_close(file);
}

static void damage_often(int device, int rounds)
{
    static const char *const seeds[] = {
        "-Title\r\n# c\r\na;b;\"c\"\"\";d;\r\n1,5;\"x\ny\";31/01/2024 1:02 "
        "PM;true;\r\n-2e3;\xC3\xA9;;NA;\r\n",
        "-1,a\n2,b\n3,c\n4,d\n5,e\n6,f\n7,g\n8,h\n9,i\n1,j\n2,k\n3,l\n4,m\n5,n\n6,o\n7,p\n8,q\n9,"
        "r\n1,s\n"
        "2,t\n3,u\n4,v\n5,w\n6,x\n7,y\n8,z\n9,a\n1,b\n2,c\n3,d\n4,e\n5,f\n9007199254740993,"
        "\"g\"\n0.25,h\n",
        "-x\ty\n2024-02-29T23:59:59.123456789Z\t9007199254740993.00000000001\nJan 3, 2024 "
        "1:00+01\t1e-320\n",
    };
    uint64_t random = test_seed();
    fuzz_device = device;
    fuzz_accepted = 0;
    for (int round = 0; round < rounds; round++) {
        char text[ROOM];
        size_t length = (size_t)(stpcpy(text, seeds[round % HR_COUNT_OF(seeds)]) - text);
        text[0] = (char)(random_below(&random, 256) & (round % 2 == 0 ? 0xF8 : 0xFF));
        for (uint64_t left = random_below(&random, 4); left > 0; left--) {
            length = damage(&random, "\",;\t\r\n# 019.-e/:+\\\x1A\xC3\xFF", text, length);
        }
        LLVMFuzzerTestOneInput((const uint8_t *)text, length);
    }
    assert_in_range(fuzz_accepted, rounds / 10, rounds - (rounds / 10));
}

static void a_damaged_file_gives_one_result_however_it_is_read(void **state)
{
    (void)state;
    damage_often(HR_DEVICE_HOST, 600);
    damage_often(0, 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(threads_and_kernels_give_the_same_table),
        TEST(a_child_outlives_the_array_that_it_was_moved_from),
        TEST(a_scan_gives_the_rows_before_a_fault_and_then_repeats_it),
        TEST(inputs_of_every_kind_make_one_table),
        TEST(a_stream_takes_a_scan_over_and_may_be_released_at_any_batch),
        TEST(a_read_can_be_cancelled_and_bad_options_are_refused),
        TEST(a_failure_of_any_driver_call_is_an_error_or_harmless_and_leaks_nothing),
        TEST(a_damaged_file_gives_one_result_however_it_is_read),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
