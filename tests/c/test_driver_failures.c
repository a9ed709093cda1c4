/* Each driver call fails in turn. The transfer fails cleanly or gets the right bytes. */
#include "support/gpu.h"

#define SIZE (2 * HR_MIB)

static int move(const struct sample *sample, const struct memory *memory, CUstream stream,
                bool is_write, bool submits)
{
    hr_options options = HR_OPTIONS_INIT;
    options.stream = stream;
    if (!submits) {
        return is_write ? hr_write(sample->file, memory->data, SIZE, 0, &options, NULL)
                        : hr_read(sample->file, memory->data, SIZE, 0, &options, NULL);
    }
    hr_request *request;
    int rc = is_write ? hr_submit_write(sample->file, memory->data, SIZE, 0, &options, &request)
                      : hr_submit_read(sample->file, memory->data, SIZE, 0, &options, &request);
    rc = rc < 0 ? rc : hr_request_wait(request, HR_FOREVER, NULL);
    hr_request_free(request);
    return rc;
}

/* In a fresh context, so that the calls which set it up are made again. */
static bool try_failure(const struct double_controls *driver, const char *call, int skip,
                        bool is_write)
{
    assert_cuda(cuDevicePrimaryCtxReset(0));
    gpu_start(NULL);
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(POOL, SIZE);
    CUstream stream = stream_create(CU_STREAM_NON_BLOCKING);
    driver->delay_copies(200);
    driver->fail_call(call, skip, 1, CUDA_ERROR_UNKNOWN);
    int rc = move(&sample, &memory, stream, is_write, skip % 2);
    bool was_hit = driver->failures() > 0;
    struct double_counters counters;
    driver->count(&counters);
    assert_int_equal(counters.queued_operations, 0);
    gpu_restore();
    if (rc < 0) {
        assert_error(rc, EIO, "CUDA_ERROR_UNKNOWN");
        assert_error(rc, EIO, sample.path);
        assert_int_equal(hr_last_error()->kind, HR_ERROR_GPU);
        assert_ok(move(&sample, &memory, stream, is_write, false));
    }
    char *bytes = memory_snapshot(&memory);
    assert_file_holds(&sample, bytes, SIZE);
    free(bytes);
    memory_destroy(&memory);
    sample_destroy(&sample);
    return was_hit;
}

static void any_call_may_fail(void **state)
{
    (void)state;
    static const char *const calls[] = {
        "cuPointerGetAttributes",
        "cuDevicePrimaryCtxRetain",
        "cuCtxGetId",
        "cuCtxGetDevice",
        "cuCtxPushCurrent",
        "cuThreadExchangeStreamCaptureMode",
        "cuDeviceGetPCIBusId",
        "cuStreamGetCtx",
        "cuStreamIsCapturing",
        "cuStreamCreateWithPriority",
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuMemcpyHtoDAsync",
        "cuMemcpyDtoHAsync",
        "copy",
    };
    static const int skips[] = {0, 1, 2, 5, 8};
    const struct double_controls *driver = need_double();
    assert_ok(hr_configure("task_size", "256KiB"));
    assert_ok(hr_configure("staging_size", "1MiB"));
    for (size_t i = 0; i < HR_COUNT_OF(calls); i++) {
        for (size_t j = 0; j < HR_COUNT_OF(skips); j++) {
            bool was_hit = try_failure(driver, calls[i], skips[j], false);
            was_hit |= try_failure(driver, calls[i], skips[j], true);
            assert_true(was_hit || j > 0);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_call_may_fail),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
