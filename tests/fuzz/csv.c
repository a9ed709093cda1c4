#include "csv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int fuzz_device = HR_DEVICE_HOST;
size_t fuzz_accepted;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s; the last error was: %s\n", what, hr_last_error()->message);
        abort();
    }
}

static bool bytes_are_equal(const void *one, const void *other, size_t size)
{
    return one == NULL || other == NULL ? one == other : memcmp(one, other, size) == 0;
}

static bool columns_are_equal(const hr_column *one, const hr_column *other, uint64_t rows)
{
    size_t bitmap = (rows + 7) / 8;
    size_t values = one->kind == HR_COLUMN_BOOL
                        ? bitmap
                        : (rows + (one->kind == HR_COLUMN_STRING)) * one->width;
    return strcmp(one->name, other->name) == 0 && strcmp(one->type, other->type) == 0 &&
           one->null_count == other->null_count && one->text_size == other->text_size &&
           bytes_are_equal(one->validity, other->validity, bitmap) &&
           bytes_are_equal(one->values, other->values, values) &&
           bytes_are_equal(one->text, other->text, one->text_size);
}

bool tables_are_equal(hr_table *one, hr_table *other)
{
    require(hr_table_to_host(one, &one) == 0 && hr_table_to_host(other, &other) == 0, "no copy");
    bool are_equal = hr_table_row_count(one) == hr_table_row_count(other) &&
                     hr_table_column_count(one) == hr_table_column_count(other);
    for (size_t i = 0; are_equal && i < hr_table_column_count(one); i++) {
        are_equal = columns_are_equal(hr_table_column(one, i), hr_table_column(other, i),
                                      hr_table_row_count(one));
    }
    hr_table_free(one);
    hr_table_free(other);
    return are_equal;
}

static hr_csv_options options_from(uint8_t choice)
{
    static const char *const types[] = {NULL,      NULL,      "string",        "int16",
                                        "float32", "float64", "decimal(20,3)", "timestamp[ns]"};
    hr_csv_options options = HR_CSV_OPTIONS_INIT;
    options.default_type = types[choice % 8];
    options.flags = (choice & 0x08) != 0 ? HR_CSV_PAD_SHORT_ROWS : 0;
    options.keep_blank_lines = choice % 8 == 1 ? 1 : HR_CSV_GUESS;
    options.escape = choice % 16 == 2 || choice % 16 == 8 ? '\\' : 0;
    options.skip_footer = choice % 32 == 0x11;
    options.thousands = (choice & 0x10) != 0 ? '.' : 0;
    options.header = (choice & 0x20) != 0 ? 0 : HR_CSV_GUESS;
    options.sample_bytes = (choice & 0x40) != 0;
    options.skip_spaces = (choice & 0x80) != 0 ? 1 : HR_CSV_GUESS;
    return options;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0) {
        return 0;
    }
    int fd = memfd_create("fuzz", 0);
    hr_file *file = NULL;
    require(write(fd, input + 1, size - 1) == (ssize_t)size - 1 && hr_open_fd(fd, "r", &file) == 0,
            "no file");
    hr_csv_options options = options_from(input[0]);
    hr_table *whole;
    hr_table *batched;
    char fault[1024] = "";
    int rc = hr_read_csv(file, HR_DEVICE_HOST, &options, NULL, &whole, NULL);
    if (rc < 0) {
        require(hr_last_error()->kind == HR_ERROR_FORMAT, "the fault is not the file's");
        snprintf(fault, sizeof fault, "%s", hr_last_error()->message);
    }
    options.batch_bytes = 1 + (size / 4);
    require(hr_read_csv(file, fuzz_device, &options, NULL, &batched, NULL) == rc, "one has failed");
    require(rc < 0 ? strcmp(fault, hr_last_error()->message) == 0
                   : tables_are_equal(whole, batched),
            rc < 0 ? fault : "the tables differ");
    fuzz_accepted += rc == 0;
    hr_table_free(whole);
    hr_table_free(batched);
    hr_close(file);
    close(fd);
    return 0;
}
