/* The decoding stage. Its streams are Deflate's stored blocks, which the double decodes fast. */
#include "decode/decoding.h"
#include "decode/workspace.h"
#include "headrace/pin.h"
#include "headrace/ranges.h"
#include "support/faults.h"
#include "support/gpu.h"

#define COUNT 48
#define MAX_LENGTH 6000
#define BLOCK_HEADER 5

/* So many empty blocks that the kernels leave a stream to the host. */
#define MANY_BLOCKS 600

/* With the least decode_memory, these make more batches than can be in flight. */
struct streams {
    struct sample sample;
    char *plain;
    size_t size;
    int64_t offsets[COUNT];
    int64_t sizes[COUNT];
    int64_t decoded_sizes[COUNT];
    hr_ranges ranges;
};

static char *put_block(char *at, const char *bytes, size_t length, bool is_last)
{
    const uint8_t header[BLOCK_HEADER] = {is_last, (uint8_t)length, (uint8_t)(length >> 8),
                                          (uint8_t)~length, (uint8_t)(~length >> 8)};
    return mempcpy(mempcpy(at, header, sizeof header), bytes, length);
}

static void rewrite(const struct sample *sample)
{
    assert_int_equal(pwrite(sample->fd, sample->bytes, sample->size, 0), sample->size);
}

/* Every `declined`th has many blocks, unless that is 0. Every fifth has a gap before it. */
static struct streams *streams_create(size_t declined)
{
    struct streams *streams = calloc(1, sizeof *streams);
    assert_non_null(streams);
    streams->sample = sample_create((size_t)COUNT * (MAX_LENGTH + (MANY_BLOCKS * BLOCK_HEADER)));
    streams->plain = random_bytes((size_t)COUNT * MAX_LENGTH);
    uint64_t seed = test_seed();
    char *at = streams->sample.bytes;
    for (size_t i = 0; i < COUNT; i++) {
        size_t length = (MAX_LENGTH / 2) + random_below(&seed, MAX_LENGTH / 3);
        at += i % 5 == 0 ? 7 : 0;
        streams->offsets[i] = at - streams->sample.bytes;
        for (int k = 0; declined > 0 && i % declined == 0 && k < MANY_BLOCKS; k++) {
            at = put_block(at, "", 0, false);
        }
        at = put_block(at, streams->plain + streams->size, length, true);
        streams->sizes[i] = at - streams->sample.bytes - streams->offsets[i];
        streams->decoded_sizes[i] = (int64_t)length;
        streams->size += length;
    }
    rewrite(&streams->sample);
    streams->ranges = (hr_ranges){.size = sizeof(hr_ranges),
                                  .count = COUNT,
                                  .offsets = streams->offsets,
                                  .sizes = streams->sizes,
                                  .codec = HR_CODEC_DEFLATE,
                                  .decoded_sizes = streams->decoded_sizes};
    assert_ok(hr_configure("decode_memory", "64KiB"));
    return streams;
}

static void streams_destroy(struct streams *streams)
{
    sample_destroy(&streams->sample);
    free(streams->plain);
    free(streams);
}

static int read_into(const struct streams *streams, const struct memory *memory, hr_report *report)
{
    return hr_read_ranges(streams->sample.file, memory->data, memory->size, &streams->ranges, NULL,
                          report);
}

static hr_report assert_reads(const struct streams *streams, enum memory_kind kind)
{
    struct memory memory = memory_create(kind, streams->size);
    hr_report report = HR_REPORT_INIT;
    assert_ok(read_into(streams, &memory, &report));
    assert_memory_holds(&memory, streams->plain);
    assert_int_equal(report.decoded_bytes, streams->size);
    memory_destroy(&memory);
    return report;
}

static struct double_counters count_now(void)
{
    struct double_counters counters = {0};
    if (find_double() != NULL) {
        find_double()->count(&counters);
    }
    return counters;
}

static void batches_reach_every_kind_of_memory(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        hr_report report = assert_reads(streams, kind);
        assert_int_equal(report.nbytes, streams->size + ((size_t)COUNT * BLOCK_HEADER));
        assert_int_equal(report_mentions(&report, "decoded on the GPU"), kind > PINNED);
        assert_false(report_mentions(&report, "The host decoded"));
    }
    streams_destroy(streams);
}

static void the_host_decodes_what_the_kernels_decline(void **state)
{
    (void)state;
    struct streams *streams = streams_create(COUNT / 2);
    assert_ok(hr_configure("decode_memory", "1MiB"));
    hr_report report = assert_reads(streams, PLAIN);
    assert_true(report_mentions(&report, "decoded on the GPU"));
    assert_true(report_mentions(&report, "do not take every stream"));
    streams_destroy(streams);
}

static struct hr_rows random_rows(uint64_t *seed, uint64_t size)
{
    uint64_t word = (uint64_t)1 << random_below(seed, 4);
    struct hr_rows rows = {.offset = word * random_below(seed, 9),
                           .length = word * (1 + random_below(seed, 9)),
                           .stride = word * (9 + random_below(seed, 40))};
    rows.count = 1 + random_below(seed, (size - rows.offset) / rows.stride);
    if (random_below(seed, 3) == 0) {
        rows.offset += (rows.count - 1) * rows.stride;
        rows.stride = -rows.stride;
    }
    return rows;
}

/* Adds each stream whole or as a few parts, from either file, and does the same to `expected`. */
static int add_mixed(struct hr_decoding *decoding, const struct streams *streams,
                     hr_file *const files[2], char *destination, char *expected)
{
    uint64_t seed = test_seed();
    const char *plain = streams->plain;
    size_t at = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < COUNT; plain += streams->decoded_sizes[i++]) {
        struct hr_coded_extent extent = {.file = files[i / 2 % 2],
                                         .offset = (uint64_t)streams->offsets[i],
                                         .size = (uint32_t)streams->sizes[i],
                                         .decoded_size = (uint32_t)streams->decoded_sizes[i]};
        if (i % 4 == 3) {
            rc = hr_decoding_add(decoding, &extent, destination + at);
            memcpy(expected + at, plain, extent.decoded_size);
            at += extent.decoded_size;
        }
        for (size_t k = 0; rc == 0 && k < (i + 1) % 4; k++) {
            struct hr_rows rows = random_rows(&seed, extent.decoded_size);
            at = hr_align_up(at, 8) + (i % 7 == 0);
            rc = hr_decoding_add_part(decoding, &extent, rows, destination + at);
            for (uint64_t row = 0; row < rows.count; row++, at += rows.length) {
                memcpy(expected + at, plain + (rows.offset + (row * rows.stride)), rows.length);
            }
        }
    }
    return rc;
}

static void assert_parts_are_placed(const struct streams *streams, hr_file *const files[2],
                                    enum memory_kind kind)
{
    struct memory memory = memory_create(kind, 4 * streams->size);
    char *expected = memory_snapshot(&memory);
    struct hr_call call;
    struct hr_decoding_job job = {.codec = HR_CODEC_DEFLATE, .size = streams->size};
    assert_ok(hr_call_begin(&call, HR_READ, NULL));
    assert_ok(hr_call_follow(&call, memory.data, memory.size, NULL, &job.context));
    assert_ok(hr_call_await_streams(&call));
    struct hr_decoding *decoding;
    assert_ok(hr_decoding_begin(&call, &job, &decoding));
    int rc = add_mixed(decoding, streams, files, memory.data, expected);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_call_end(&call, hr_decoding_finish(decoding, rc, NULL), &report));
    assert_memory_holds(&memory, expected);
    assert_int_equal(report.decoded_bytes, streams->size);
    free(expected);
    memory_destroy(&memory);
}

/* The pinned file needs a plan of its own, so a batch has several. */
static void parts_and_whole_streams_come_from_two_files(void **state)
{
    (void)state;
    struct streams *streams = streams_create(COUNT / 2);
    hr_file *files[2] = {streams->sample.file};
    hr_pin *pin;
    assert_ok(hr_open(streams->sample.path, "r", &files[1]));
    assert_ok(hr_pin_file(files[1], 0, HR_TO_THE_END, &pin));
    assert_ok(hr_configure("decode_memory", "512KiB"));
    assert_parts_are_placed(streams, files, PAGEABLE);
    assert_parts_are_placed(streams, files, PLAIN);
    hr_unpin(pin);
    assert_ok(hr_close(files[1]));
    streams_destroy(streams);
}

static void the_first_damage_is_named_and_all_work_has_stopped(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    for (size_t i = 21; i < COUNT; i += 2) {
        streams->sample.bytes[streams->offsets[i] + 3] ^= 1;
    }
    rewrite(&streams->sample);
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
        struct memory memory = memory_create(kind, streams->size);
        assert_error(read_into(streams, &memory, NULL), EBADMSG, "range 21, of");
        assert_int_equal(hr_last_error()->kind, HR_ERROR_FORMAT);
        assert_int_equal(count_now().queued_operations, 0);
        memory_destroy(&memory);
    }
    streams_destroy(streams);
}

static void a_failed_read_fails_the_call(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
        struct memory memory = memory_create(kind, streams->size);
        fault_fail(CALL_BUFFERED_IO, 9, 1, EIO);
        assert_error(read_into(streams, &memory, NULL), EIO, streams->sample.path);
        assert_int_equal(count_now().queued_operations, 0);
        memory_destroy(&memory);
    }
    streams_destroy(streams);
}

static bool resume_and_cancel(void *unused, uint64_t nbytes)
{
    (void)unused;
    (void)nbytes;
    fault_resume_file();
    return false;
}

static void it_can_be_cancelled_while_its_reads_stall(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    hr_file *file = streams->sample.file;
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = resume_and_cancel;
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind += PLAIN) {
        struct memory memory = memory_create(kind, streams->size);
        hr_request *request;
        fault_stall_file(streams->sample.fd);
        assert_ok(hr_submit_read_ranges(file, memory.data, memory.size, &streams->ranges, NULL,
                                        &request));
        fault_await_stalled(1);
        assert_true(hr_request_cancel(request));
        assert_int_equal(hr_request_wait(request, 0.06, NULL), HR_PENDING);
        fault_resume_file();
        assert_error(hr_request_wait(request, HR_FOREVER, NULL), ECANCELED, "cancelled");
        hr_request_free(request);

        fault_stall_file(streams->sample.fd);
        assert_error(
            hr_read_ranges(file, memory.data, memory.size, &streams->ranges, &options, NULL),
            ECANCELED, "cancelled");
        assert_int_equal(count_now().queued_operations, 0);
        memory_destroy(&memory);
    }
    streams_destroy(streams);
}

static void it_does_not_wait_for_other_streams(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    struct memory memory = memory_create(PLAIN, streams->size);
    assert_ok(read_into(streams, &memory, NULL)); /* loads the kernels */
    memory_destroy(&memory);
    memory = memory_create(PLAIN, streams->size);
    stream_hold(stream_create(CU_STREAM_NON_BLOCKING));
    /* This frees the small workspaces, and allocates larger ones. */
    assert_ok(hr_configure("decode_memory", "128KiB"));
    assert_ok(read_into(streams, &memory, NULL));
    stream_release();
    assert_memory_holds(&memory, streams->plain);
    memory_destroy(&memory);
    streams_destroy(streams);
}

/* So that the calls which set a context up are made again, and no workspace is there. */
static void renew_context(void)
{
    assert_cuda(cuDevicePrimaryCtxReset(0));
    gpu_start(NULL);
}

static void memory_is_bounded_reused_and_given_back(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    struct streams *streams = streams_create(0);
    uint64_t before = count_now().device_bytes;
    assert_reads(streams, PLAIN);
    assert_in_range(count_now().device_bytes - before, 1, 64 * HR_KIB);

    streams->ranges.count = 1;
    streams->size = (size_t)streams->decoded_sizes[0];
    assert_reads(streams, PLAIN);
    uint64_t pinned = count_now().pinned_bytes;
    driver->fail_call("cuMemAllocFromPoolAsync", 0, 1, CUDA_ERROR_UNKNOWN);
    assert_reads(streams, PLAIN);
    assert_int_equal(driver->failures(), 0);
    for (uint64_t end = hr_now() + (20 * HR_SECOND);
         count_now().device_bytes > before && hr_now() < end;) {
        hr_sleep(10 * HR_MILLISECOND);
    }
    assert_int_equal(count_now().device_bytes, before);
    assert_int_equal(count_now().pinned_bytes, pinned);
    streams_destroy(streams);
}

static void use_workspace(uint64_t size)
{
    struct hr_workspace_request request = {NULL, size, size, UINT64_MAX};
    struct hr_workspace *workspace;
    assert_ok(hr_context_current(&request.context));
    assert_ok(hr_workspace_take(request, &workspace));
    hr_workspace_return(workspace);
}

static void calls_that_outgrow_each_workspace_pin_no_more_than_one_call_may(void **state)
{
    (void)state;
    need_double();
    uint64_t before = count_now().pinned_bytes;
    for (uint64_t size = 1; size <= (uint64_t)3 * HR_BATCHES_IN_FLIGHT; size++) {
        use_workspace(size * HR_KIB);
    }
    assert_true(count_now().pinned_bytes - before <=
                HR_BATCHES_IN_FLIGHT * hr_align_up(sizeof(struct hr_batch_tables), 64 * HR_KIB));
}

/* CUDA leaves a pool's memory allocated when its context goes. */
static void the_next_context_frees_what_a_destroyed_one_kept(void **state)
{
    (void)state;
    const uint64_t size = 64 * HR_MIB;
    need_double();
    use_workspace(size);
    renew_context();
    use_workspace(1);
    assert_true(count_now().device_bytes < size);
}

static void it_goes_on_without_memory_pools_or_kernels(void **state)
{
    (void)state;
    static const struct {
        const char *call;
        int skip;
        CUresult result;
        const char *words;
    } cases[] = {
        {"cuMemAllocFromPoolAsync", 0, CUDA_ERROR_OUT_OF_MEMORY, "no memory to decode in"},
        {"cuMemAllocFromPoolAsync", 1, CUDA_ERROR_OUT_OF_MEMORY, "decoded on the GPU"},
        {"cuMemPoolCreate", 0, CUDA_ERROR_NOT_SUPPORTED, "decoded on the GPU"},
        {"cuModuleLoadData", 0, CUDA_ERROR_NO_BINARY_FOR_GPU, "The host decoded"},
        {"cuMemHostRegister", 0, CUDA_ERROR_OUT_OF_MEMORY, "decoded on the GPU"},
    };
    const struct double_controls *driver = need_double();
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        renew_context();
        struct streams *streams = streams_create(0);
        driver->delay_copies(300); /* so that a second batch needs memory of its own */
        driver->fail_call(cases[i].call, cases[i].skip, INT32_MAX, (int)cases[i].result);
        hr_report report = assert_reads(streams, PLAIN);
        assert_true(driver->failures() > 0);
        assert_true(report_mentions(&report, cases[i].words));
        gpu_restore();
        streams_destroy(streams);
    }
}

static void any_driver_call_may_fail(void **state)
{
    (void)state;
    static const char *const calls[] = {
        "cuMemAllocFromPoolAsync", "cuStreamSynchronize", "cuStreamCreateWithPriority",
        "cuLaunchKernel",          "cuMemcpyHtoDAsync",   "cuMemHostGetDevicePointer",
        "cuEventRecord",           "cuEventQuery",        "copy"};
    const struct double_controls *driver = need_double();
    struct streams *streams = streams_create(0);
    for (size_t i = 0; i < HR_COUNT_OF(calls); i++) {
        renew_context();
        struct memory memory = memory_create(PLAIN, streams->size);
        driver->delay_copies(300);
        driver->fail_call(calls[i], 1, 1, CUDA_ERROR_UNKNOWN);
        assert_error(read_into(streams, &memory, NULL), EIO, "CUDA_ERROR_UNKNOWN");
        assert_int_equal(count_now().queued_operations, 0);
        gpu_restore();
        memory_destroy(&memory);
    }
    assert_reads(streams, PLAIN);
    streams_destroy(streams);
}

static void kernels_do_the_copies_while_the_driver_wipes_freed_memory(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    renew_context();
    struct hr_context *context;
    assert_ok(hr_context_current(&context));
    hr_context_note_freed(context, 100 * HR_TIB);
    struct streams *streams = streams_create(0);
    struct memory memory = memory_create(PLAIN, streams->size);
    driver->fail_call("cuMemcpyHtoDAsync", 0, INT32_MAX, CUDA_ERROR_UNKNOWN);
    assert_ok(read_into(streams, &memory, NULL));
    gpu_restore();
    memory_destroy(&memory);
    assert_reads(streams, PLAIN);
    streams_destroy(streams);
    renew_context();
}

static bool read_without_threads(void *argument)
{
    const struct streams *streams = argument;
    struct memory memory = {PAGEABLE, calloc(1, streams->size), streams->size};
    fault_fail(CALL_THREAD_CREATE, 0, ALWAYS, EAGAIN);
    bool is_right = memory.data != NULL && read_into(streams, &memory, NULL) == 0 &&
                    memcmp(memory.data, streams->plain, memory.size) == 0;
    free(memory.data);
    return is_right;
}

static void a_child_without_threads_decodes_by_itself(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    assert_in_child(read_without_threads, streams);
    streams_destroy(streams);
}

static void only_reads_with_a_known_codec_are_taken(void **state)
{
    (void)state;
    struct streams *streams = streams_create(0);
    hr_file *file = streams->sample.file;
    hr_ranges *ranges = &streams->ranges;
    char *buffer = streams->plain;
    assert_error(hr_write_ranges(file, buffer, streams->size, ranges, NULL, NULL), EINVAL,
                 "only a read");
    assert_error(hr_decompress(NULL, 1, buffer, streams->size, ranges, NULL, NULL), EINVAL,
                 "the source is NULL");
    ranges->codec = HR_CODEC_GZIP + 1;
    assert_error(hr_submit_read_ranges(file, buffer, streams->size, ranges, NULL, NULL), EINVAL,
                 "no codec");
    ranges->codec = HR_CODEC_NONE;
    assert_error(hr_read_ranges(file, buffer, streams->size, ranges, NULL, NULL), EINVAL,
                 "but no codec");
    assert_error(hr_decompress("", 1, buffer, streams->size, ranges, NULL, NULL), EINVAL,
                 "no codec");

    /* The struct of 0.1.0 ends before them. */
    ranges->codec = HR_CODEC_DEFLATE;
    ranges->size = offsetof(hr_ranges, codec);
    ranges->count = 1;
    assert_ok(hr_read_ranges(file, buffer, streams->size, ranges, NULL, NULL));
    assert_memory_equal(buffer, streams->sample.bytes + streams->offsets[0], streams->sizes[0]);
    streams_destroy(streams);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(memory_is_bounded_reused_and_given_back), /* first, while there are no workspaces */
        TEST(batches_reach_every_kind_of_memory),
        TEST(the_host_decodes_what_the_kernels_decline),
        TEST(parts_and_whole_streams_come_from_two_files),
        TEST(the_first_damage_is_named_and_all_work_has_stopped),
        TEST(a_failed_read_fails_the_call),
        TEST(it_can_be_cancelled_while_its_reads_stall),
        TEST(it_does_not_wait_for_other_streams),
        TEST(calls_that_outgrow_each_workspace_pin_no_more_than_one_call_may),
        TEST(the_next_context_frees_what_a_destroyed_one_kept),
        TEST(kernels_do_the_copies_while_the_driver_wipes_freed_memory), /* slots are pinned */
        TEST(it_goes_on_without_memory_pools_or_kernels),
        TEST(any_driver_call_may_fail),
        TEST(a_child_without_threads_decodes_by_itself),
        TEST(only_reads_with_a_known_codec_are_taken),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
