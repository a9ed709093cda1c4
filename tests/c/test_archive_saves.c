/* Files that are put together in the staging slots: .pt archives, and unpadded safetensors. */
#include "base/text.h"
#include "support/model.h"
#include "support/server.h"

#define CRC_IN_DESCRIPTOR 4

static uint32_t plain_crc32(const char *bytes, size_t count)
{
    static uint32_t table[256];
    for (uint32_t byte = 1; table[255] == 0; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) {
            table[byte] = (table[byte] >> 1) ^ ((table[byte] & 1) * 0xEDB88320U);
        }
    }
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc = (crc >> 8) ^ table[(crc ^ (unsigned char)bytes[i]) & 0xFF];
    }
    return ~crc;
}

static struct model *records_create(uint64_t *random, size_t count, size_t largest,
                                    enum memory_kind kind)
{
    struct model *model = model_create(random, count, largest, kind);
    model->contents.format = HR_FORMAT_TORCH;
    model->contents.flags = HR_NO_SYNC;
    for (size_t i = 0; i < count; i++) {
        model->tensors[i].dtype = HR_DTYPE_U8;
        model->lengths[i] = (int64_t)model->tensors[i].nbytes;
    }
    return model;
}

static struct hr_text read_whole(const char *path)
{
    struct hr_text file = {0};
    assert_int_equal(hr_text_read_file(&file, path, SIZE_MAX / 2), 0);
    return file;
}

static void assert_holds(const char *path, const struct hr_text *expected)
{
    struct hr_text file = read_whole(path);
    assert_int_equal(file.length, expected->length);
    assert_true(memcmp(file.data, expected->data, file.length) == 0);
    free(file.data);
}

static void assert_records_are_sound(const struct model *model, const char *path,
                                     const struct hr_text *file)
{
    hr_checkpoint *checkpoint;
    assert_ok(hr_checkpoint_open(path, HR_FORMAT_TORCH, &checkpoint));
    assert_int_equal(hr_checkpoint_tensor_count(checkpoint), model->contents.count + 3);
    for (size_t i = 0; i < hr_checkpoint_tensor_count(checkpoint); i++) {
        const hr_tensor *record = hr_checkpoint_tensor(checkpoint, i);
        const char *data = file->data + record->offset;
        assert_int_equal(record->offset % 64, 0);
        if (i < model->contents.count) {
            assert_string_equal(record->name, model->names[i]);
            assert_int_equal(record->nbytes, model->tensors[i].nbytes);
            assert_true(memcmp(data, model->bytes[i], record->nbytes) == 0);
        }
        if (record->nbytes > 0) {
            uint32_t crc;
            memcpy(&crc, data + record->nbytes + CRC_IN_DESCRIPTOR, sizeof crc);
            assert_int_equal(crc, plain_crc32(data, record->nbytes));
        }
    }
    hr_checkpoint_close(checkpoint);
}

/* Saves the model's bytes from the host, and gives that file. The caller frees its data. */
static struct hr_text save_reference(const struct model *model, const char *path)
{
    hr_tensor tensors[MAX_TEST_TENSORS];
    hr_contents contents = model->contents;
    contents.tensors = tensors;
    for (size_t i = 0; i < contents.count; i++) {
        tensors[i] = model->tensors[i];
        tensors[i].data = model->bytes[i];
    }
    assert_ok(hr_save(path, &contents, NULL, NULL));
    struct hr_text file = read_whole(path);
    if (contents.format == HR_FORMAT_TORCH) {
        assert_records_are_sound(model, path, &file);
    } else {
        model_load(model, path, PAGEABLE);
    }
    return file;
}

static void configure_at_random(uint64_t *random)
{
    static const char *const task_sizes[] = {"auto", "4KiB", "64KiB"};
    static const char *const threads[] = {"1", "2", "8"};
    assert_ok(hr_configure("task_size", task_sizes[random_below(random, 3)]));
    assert_ok(hr_configure("threads", threads[random_below(random, 3)]));
    assert_ok(hr_configure("cache", random_below(random, 2) != 0 ? "keep" : "bypass"));
}

static void the_file_is_the_same_from_any_memory_by_any_route(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    for (int round = 0; round < 30; round++) {
        size_t count = random_below(&random, MAX_TEST_TENSORS + 1);
        size_t largest = round % 2 == 0 ? 200000 : 3000;
        bool is_archive = round % 3 != 0;
        struct model *model = is_archive
                                  ? records_create(&random, count, largest, MEMORY_KIND_COUNT)
                                  : model_create(&random, count, largest, MEMORY_KIND_COUNT);
        model->contents.flags = HR_NO_SYNC | (is_archive ? 0 : HR_ONE_FILE | HR_LEAST_PADDING);
        struct hr_text expected = save_reference(model, place.path);
        configure_at_random(&random);
        hr_report report = HR_REPORT_INIT;
        assert_ok(hr_save(place.path, &model->contents, NULL, &report));
        assert_int_equal(report.nbytes, model->nbytes);
        assert_holds(place.path, &expected);
        assert_int_equal(unlink(place.path), 0);
        assert_ok(hr_submit_save(place.path, &model->contents, NULL, NULL));
        hr_release_snapshot();
        assert_holds(place.path, &expected);
        free(expected.data);
        model_free(model);
    }
    place_destroy(&place);
}

static void records_may_alternate_between_gpus(void **state)
{
    (void)state;
    int gpu_count;
    assert_cuda(cuDeviceGetCount(&gpu_count));
    SKIP_UNLESS(gpu_count > 1, "this machine has one GPU");
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = records_create(&random, 12, 500000, PLAIN);
    CUcontext second;
    assert_cuda(cuDevicePrimaryCtxRetain(&second, 1));
    assert_cuda(cuCtxPushCurrent(second));
    struct model *other = records_create(&random, 12, 500000, PLAIN);
    assert_cuda(cuCtxPopCurrent(&second));
    struct model mixed = *model;
    mixed.contents.tensors = mixed.tensors;
    for (size_t i = 1; i < 12; i += 2) {
        mixed.tensors[i] = other->tensors[i];
        mixed.bytes[i] = other->bytes[i];
    }
    struct hr_text expected = save_reference(&mixed, place.path);
    assert_ok(hr_save(place.path, &mixed.contents, NULL, NULL));
    assert_holds(place.path, &expected);
    free(expected.data);
    model_free(model);
    model_free(other);
    place_destroy(&place);
}

static void each_byte_leaves_the_gpu_once_and_only_the_last_block_is_cached(void **state)
{
    (void)state;
    const struct double_controls *controls = need_double();
    struct sample probe = sample_create_cold(4096);
    sample_destroy(&probe);
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = records_create(&random, MAX_TEST_TENSORS, 2 * HR_MIB, PLAIN);
    struct double_counters before;
    struct double_counters after;
    hr_report report = HR_REPORT_INIT;
    controls->count(&before);
    assert_ok(hr_save(place.path, &model->contents, NULL, &report));
    controls->count(&after);
    size_t most_cuts = (model->nbytes / (4 * HR_MIB)) + 2;
    assert_true(after.copies - before.copies <= MAX_TEST_TENSORS + most_cuts);
    assert_int_equal(after.pageable_copies, before.pageable_copies);
    assert_true(report.routes[HR_ROUTE_BUFFERED] < (uint64_t)getpagesize());
    model_free(model);
    place_destroy(&place);
}

/* Other threads may be waiting for the CRC of the chunk that fails. */
static void a_failure_at_any_point_ends_the_save_and_leaves_the_old_file(void **state)
{
    (void)state;
    const struct double_controls *controls = need_double();
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = records_create(&random, 8, 100000, PLAIN);
    struct hr_text expected = save_reference(model, place.path);
    assert_ok(hr_configure("task_size", "16KiB"));
    assert_ok(hr_configure("threads", "8"));
    for (int skip = 0; (uint64_t)skip < model->nbytes / (16 * HR_KIB); skip += 3) {
        controls->fail_call("cuMemcpyDtoHAsync", skip, 1, CUDA_ERROR_UNKNOWN);
        assert_true(hr_save(place.path, &model->contents, NULL, NULL) < 0);
        assert_non_null(strstr(hr_last_error()->message, "cuMemcpyDtoHAsync"));
        controls->fail_call(NULL, 0, 0, 0);
        fault_fail(CALL_BUFFERED_IO, skip, 1, ENOSPC);
        assert_error(hr_save(place.path, &model->contents, NULL, NULL), ENOSPC, place.path);
        assert_holds(place.path, &expected);
        assert_int_equal(count_entries(place.folder), 1);
    }
    /* The second try, in order, computes every CRC afresh. */
    fault_fail(CALL_BUFFERED_IO, 2, 1, ESPIPE);
    assert_ok(hr_save(place.path, &model->contents, NULL, NULL));
    assert_holds(place.path, &expected);
    free(expected.data);
    model_free(model);
    place_destroy(&place);
}

static void a_bucket_gets_the_same_archive(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = records_create(&random, 12, HR_MIB, MEMORY_KIND_COUNT);
    struct hr_text expected = save_reference(model, place.path);
    assert_true(expected.length < 8 * HR_MIB); /* a lease would replace the server's one object */
    struct server *server = server_start("old", 3);
    hr_options options = HR_OPTIONS_INIT;
    hr_remote *remote = server_remote(server);
    options.remote = remote;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_save("s3://bucket/model.pt", &model->contents, &options, &report));
    assert_int_equal(report.nbytes, model->nbytes);
    assert_true(server_holds(server, expected.data, expected.length));
    hr_remote_free(remote);
    server_stop(server);
    free(expected.data);
    model_free(model);
    place_destroy(&place);
}

static void what_an_archive_cannot_hold_is_refused(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = records_create(&random, 2, 100, PLAIN);
    hr_contents *contents = &model->contents;
    static char long_name[65536];
    memset(long_name, 'n', sizeof long_name - 1);
    const char *const names[][2] = {{"t0", "given twice"}, {"", "is empty"},
                                    {NULL, "is empty"},    {"a/", "folder's"},
                                    {"\xFF", "not UTF-8"}, {long_name, "too long"}};
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        model->tensors[1].name = names[i][0];
        assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, names[i][1]);
    }
    model->tensors[1].name = "t1";
    const hr_metadata options[] = {{"format", "pt"},
                                   {"storage_alignment", "0"},
                                   {"storage_alignment", "65536"},
                                   {"compute_crc32", "no"}};
    contents->metadata_count = 1;
    for (size_t i = 0; i < HR_COUNT_OF(options); i++) {
        contents->metadata = &options[i];
        assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, options[i].key);
    }
    contents->metadata_count = 0;
    model->tensors[1].dtype = HR_DTYPE_I8;
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "flat U8");
    model->tensors[1].dtype = HR_DTYPE_U8;
    contents->max_shard_size = 1;
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "no shards");
    contents->max_shard_size = 0;
    assert_ok(hr_configure("require_gds", "true"));
    assert_error(hr_save(place.path, contents, NULL, NULL), ENOTSUP, "on the host");
    assert_int_equal(count_entries(place.folder), 0);
    model_free(model);
    place_destroy(&place);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_file_is_the_same_from_any_memory_by_any_route),
        TEST(records_may_alternate_between_gpus),
        TEST(each_byte_leaves_the_gpu_once_and_only_the_last_block_is_cached),
        TEST(a_failure_at_any_point_ends_the_save_and_leaves_the_old_file),
        REMOTE_TEST(a_bucket_gets_the_same_archive),
        TEST(what_an_archive_cannot_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, remote_start, NULL);
}
