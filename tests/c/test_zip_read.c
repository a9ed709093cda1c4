/* The reader of torch.save's archives, on ones that are put together here, field by field. */
#include <stdio.h>
#include <sys/mman.h>

#include "base/text.h"
#include "formats/tensors/zip.h"
#include "fuzz/headers.h"
#include "headrace/tensors.h"
#include "support/damage.h"
#include "support/files.h"

#define ROUNDS 3000
#define RECORD_SIZE 24

struct form {
    size_t count;
    bool is_zip64;
    uint16_t method;
    uint16_t comment_length;
};

static void put(struct hr_text *text, uint64_t number, size_t size)
{
    for (; size > 0; size--, number >>= 8) {
        hr_text_append(text, &(uint8_t){(uint8_t)number}, 1);
    }
}

static uint8_t byte_of(size_t record, size_t place)
{
    return (uint8_t)((record * 31) + place);
}

/* Each record has padding of another length, which only its local header tells. */
static void put_record(struct hr_text *zip, struct hr_text *directory, struct form form,
                       size_t number)
{
    char name[32];
    size_t length = (size_t)snprintf(name, sizeof name, "x/data/%zu", number);
    put(directory, HR_ZIP_CENTRAL_SIGNATURE, 10);
    put(directory, form.method, 10);
    put(directory, form.is_zip64 ? HR_ZIP_IN_ZIP64 : RECORD_SIZE, 4);
    put(directory, form.is_zip64 ? HR_ZIP_IN_ZIP64 : RECORD_SIZE, 4);
    put(directory, length, 2);
    put(directory, form.is_zip64 ? 33 : 0, 12);
    put(directory, form.is_zip64 ? HR_ZIP_IN_ZIP64 : zip->length, 4);
    hr_text_add(directory, name);
    if (form.is_zip64) {
        put(directory, 0x1CAFE, HR_ZIP_EXTRA_SIZE + 1); /* a field of another kind, of one byte */
        put(directory, HR_ZIP_EXTRA_ZIP64, 2);
        put(directory, 24, 2);
        put(directory, RECORD_SIZE, 8);
        put(directory, RECORD_SIZE, 8);
        put(directory, zip->length, 8);
    }
    put(zip, HR_ZIP_LOCAL_SIGNATURE, 26);
    put(zip, length, 2);
    put(zip, number % 7, 2);
    hr_text_add(zip, name);
    put(zip, 0, number % 7);
    for (size_t i = 0; i < RECORD_SIZE; i++) {
        put(zip, byte_of(number, i), 1);
    }
}

static struct hr_text make_archive(struct form form)
{
    struct hr_text zip = {0};
    struct hr_text directory = {0};
    for (size_t i = 0; i < form.count; i++) {
        put_record(&zip, &directory, form, i);
    }
    size_t start = zip.length;
    hr_text_append(&zip, directory.data, directory.length);
    if (form.is_zip64) {
        put(&zip, HR_ZIP_END64_SIGNATURE, 32);
        put(&zip, form.count, 8);
        put(&zip, directory.length, 8);
        put(&zip, start, 8);
        put(&zip, HR_ZIP_LOCATOR_SIGNATURE, 8);
        put(&zip, start + directory.length, 12);
    }
    put(&zip, HR_ZIP_END_SIGNATURE, 10);
    put(&zip, form.is_zip64 ? UINT16_MAX : form.count, 2);
    put(&zip, form.is_zip64 ? HR_ZIP_IN_ZIP64 : directory.length, 4);
    put(&zip, form.is_zip64 ? HR_ZIP_IN_ZIP64 : start, 4);
    put(&zip, form.comment_length, 2);
    put(&zip, 0, form.comment_length);
    assert_ok(hr_text_check(&zip));
    free(directory.data);
    return zip;
}

struct file {
    int fd;
    char path[32];
};

static struct file file_create(void)
{
    struct file file = {.fd = memfd_create("zip", 0)};
    snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.fd);
    return file;
}

/* Returns its size. */
static int64_t add_archive(const struct file *file, int64_t offset, struct form form)
{
    struct hr_text zip = make_archive(form);
    assert_int_equal(pwrite(file->fd, zip.data, zip.length, offset), zip.length);
    free(zip.data);
    return (int64_t)zip.length;
}

static void assert_record(hr_checkpoint *checkpoint, const char *prefix, size_t number)
{
    char name[48];
    uint8_t bytes[RECORD_SIZE];
    snprintf(name, sizeof name, "%sdata/%zu", prefix, number);
    size_t index = (size_t)hr_checkpoint_find(checkpoint, name);
    hr_tensor_read read = {sizeof read, index, bytes, sizeof bytes, NULL, NULL, 0};
    assert_ok(hr_read_tensors(checkpoint, &read, 1, NULL, NULL));
    assert_int_equal(hr_checkpoint_tensor(checkpoint, index)->shape[0], RECORD_SIZE);
    for (size_t i = 0; i < RECORD_SIZE; i++) {
        assert_int_equal(bytes[i], byte_of(number, i));
    }
}

static void records_are_found_in_every_form_of_archive(void **state)
{
    (void)state;
    static const struct form forms[] = {
        {.count = 1},
        {.count = 9, .comment_length = 1},
        {.count = 9, .is_zip64 = true, .comment_length = UINT16_MAX},
        {.count = UINT16_MAX + 2, .is_zip64 = true},
    };
    for (const struct form *form = forms; form < forms + HR_COUNT_OF(forms); form++) {
        struct file file = file_create();
        hr_checkpoint *checkpoint;
        add_archive(&file, 0, *form);
        assert_ok(hr_checkpoint_open(file.path, HR_FORMAT_TORCH, &checkpoint));
        assert_int_equal(hr_checkpoint_tensor_count(checkpoint), form->count);
        for (size_t i = 0; i < form->count; i += 1 + (form->count / 100)) {
            assert_record(checkpoint, "", form->count - 1 - i);
        }
        hr_checkpoint_close(checkpoint);
        close(file.fd);
    }
}

static void a_compressed_archive_is_told_from_one_that_is_cut_anywhere(void **state)
{
    (void)state;
    struct file file = file_create();
    hr_checkpoint *checkpoint;
    add_archive(&file, 0, (struct form){.count = 2, .is_zip64 = true, .method = 8});
    assert_error(hr_checkpoint_open(file.path, HR_FORMAT_TORCH, &checkpoint), ENOTSUP,
                 "record 'data/0' is compressed");
    int64_t size = add_archive(&file, 0, (struct form){.count = 2, .is_zip64 = true});
    while (--size >= 4) {
        assert_int_equal(ftruncate(file.fd, size), 0);
        assert_error(hr_checkpoint_open(file.path, HR_FORMAT_TORCH, &checkpoint), EBADMSG,
                     "truncated");
    }
    close(file.fd);
}

static void archives_within_a_file_are_opened_together(void **state)
{
    (void)state;
    struct file file = file_create();
    hr_checkpoint *checkpoint;
    int64_t offsets[] = {5, 1000, 5 * HR_GIB};
    int64_t sizes[] = {
        add_archive(&file, offsets[0], (struct form){.count = 1}),
        add_archive(&file, offsets[1], (struct form){.count = 2, .comment_length = 300}),
        add_archive(&file, offsets[2], (struct form){.count = 3, .is_zip64 = true}),
    };
    assert_ok(hr_checkpoint_open_archives(file.path, offsets, sizes, 3, NULL, &checkpoint));
    assert_int_equal(hr_checkpoint_tensor_count(checkpoint), 6);
    assert_record(checkpoint, "0/", 0);
    assert_record(checkpoint, "1/", 1);
    assert_record(checkpoint, "2/", 2);
    hr_checkpoint_close(checkpoint);

    sizes[2]++;
    assert_error(hr_checkpoint_open_archives(file.path, offsets, sizes, 3, NULL, &checkpoint),
                 EBADMSG, "it is truncated");
    offsets[1]--;
    assert_error(hr_checkpoint_open_archives(file.path, offsets, sizes, 2, NULL, &checkpoint),
                 EBADMSG, "the archive at offset '999'");
    offsets[1] = 6;
    assert_error(hr_checkpoint_open_archives(file.path, offsets, sizes, 2, NULL, &checkpoint),
                 EINVAL, "archive 1 ");
    assert_null(checkpoint);
    close(file.fd);
}

static void a_view_gives_a_record_a_shape_and_outlives_its_checkpoint(void **state)
{
    (void)state;
    struct file file = file_create();
    hr_checkpoint *checkpoint;
    hr_checkpoint *view;
    add_archive(&file, 0, (struct form){.count = 3});
    assert_ok(hr_checkpoint_open(file.path, HR_FORMAT_TORCH, &checkpoint));
    close(file.fd);
    hr_tensor tensors[] = {HR_TENSOR_INIT, HR_TENSOR_INIT};
    tensors[0].name = tensors[1].name = "data/2";
    tensors[1].dtype = HR_DTYPE_U16;
    tensors[1].rank = 2;
    tensors[1].shape = (int64_t[]){2, 5};
    tensors[1].offset = 5;
    assert_error(hr_checkpoint_view(checkpoint, tensors, 2, &view), EINVAL, "out of order");
    tensors[0].name = "absent";
    assert_error(hr_checkpoint_view(checkpoint, tensors, 2, &view), EINVAL, "names no tensor");
    tensors[0].name = "data/0";
    assert_error(hr_checkpoint_view(checkpoint, tensors, 2, &view), EINVAL,
                 "tensor 'data/2': 20 bytes from offset 5 do not fit in its 24");
    tensors[1].offset = 4;
    assert_ok(hr_checkpoint_view(checkpoint, tensors, 2, &view));
    hr_checkpoint_close(checkpoint);

    uint8_t column[4];
    const hr_selection selection[] = {{2, 0, 1, NULL}, {1, 4, 1, NULL}};
    hr_tensor_read read = {sizeof read, 1, column, sizeof column, selection, NULL, 0};
    assert_ok(hr_read_tensors(view, &read, 1, NULL, NULL));
    const uint8_t expected[] = {byte_of(2, 12), byte_of(2, 13), byte_of(2, 22), byte_of(2, 23)};
    assert_memory_equal(column, expected, sizeof expected);
    assert_int_equal(hr_checkpoint_find(view, "data/2"), 1);
    hr_checkpoint_close(view);
}

static void a_damaged_archive_is_refused_or_can_be_read(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    fuzz_accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char input[1024] = {(char)(FUZZ_ZIP | (round % 4 == 0 ? FUZZ_ZIP_EMBEDDED : 0))};
        struct hr_text zip = make_archive((struct form){.count = 3, .is_zip64 = round % 3 == 0});
        memcpy(input + 1, zip.data, zip.length);
        size_t length = 1 + zip.length;
        /* Most faults keep the length, since any other is refused at the end record. */
        input[1 + random_below(&random, zip.length)] = (char)random_size(&random, 256);
        length = round % 5 == 0 ? damage(&random, "PK/\1\2\5\6\xFF", input, length) : length;
        LLVMFuzzerTestOneInput((const uint8_t *)input, length);
        free(zip.data);
    }
    assert_in_range(fuzz_accepted, ROUNDS / 10, ROUNDS * 9 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(records_are_found_in_every_form_of_archive),
        TEST(a_compressed_archive_is_told_from_one_that_is_cut_anywhere),
        TEST(archives_within_a_file_are_opened_together),
        TEST(a_view_gives_a_record_a_shape_and_outlives_its_checkpoint),
        TEST(a_damaged_archive_is_refused_or_can_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
