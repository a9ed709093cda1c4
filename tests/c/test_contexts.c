/* Memory of any context and GPU, from any thread. */
#include "support/gpu.h"

#define SIZE (6 * HR_MIB)

static CUcontext current_context(void)
{
    CUcontext context;
    assert_cuda(cuCtxGetCurrent(&context));
    return context;
}

/* Allocates in the current context, then reads with `caller` current instead. */
static void read_from(CUcontext caller, enum memory_kind kind)
{
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(kind, SIZE);
    CUcontext owner = current_context();
    assert_cuda(cuCtxSetCurrent(caller));
    assert_ok(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL));
    assert_ptr_equal(current_context(), caller);
    assert_cuda(cuCtxSetCurrent(owner));
    assert_memory_holds(&memory, sample.bytes);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static int gpu_count(void)
{
    int count;
    assert_cuda(cuDeviceGetCount(&count));
    return count;
}

static bool has_context(int device)
{
    unsigned flags;
    int active;
    assert_cuda(cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active;
}

static void a_thread_without_a_context_can_read_and_gets_none(void **state)
{
    (void)state;
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        read_from(NULL, kind);
    }
    for (int device = 1; device < gpu_count(); device++) {
        assert_false(has_context(device));
    }
}

static void the_buffer_may_be_on_another_gpu_than_the_current_one(void **state)
{
    (void)state;
    SKIP_UNLESS(gpu_count() > 1, "this machine has one GPU");
    CUcontext first = current_context();
    CUcontext second;
    assert_cuda(cuDevicePrimaryCtxRetain(&second, 1));
    assert_cuda(cuCtxSetCurrent(second));
    int device;
    assert_ok(hr_device_parse("cuda", &device));
    assert_int_equal(device, 1);
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        read_from(first, kind);
    }

    assert_cuda(cuDevicePrimaryCtxReset(0));
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        read_from(NULL, kind);
    }
    assert_false(has_context(0));
    gpu_start(NULL);
}

static void a_stream_of_another_context_is_followed(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    CUcontext own;
    hr_request *request;
    hr_options options = HR_OPTIONS_INIT;
    assert_cuda(cuCtxCreate(&own, NULL, 0, gpu_count() - 1));
    options.stream = stream_create(CU_STREAM_NON_BLOCKING);
    stream_hold(options.stream);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &options, &request));
    assert_int_equal(hr_request_wait(request, 0.05, NULL), HR_PENDING);
    stream_release();
    assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
    hr_request_free(request);
    assert_cuda(cuCtxDestroy(own));
    assert_memory_holds(&memory, sample.bytes);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void contexts_may_be_destroyed_and_reset_between_transfers(void **state)
{
    (void)state;
    /* Another slot size, so that these contexts are the ones that pin. */
    assert_ok(hr_configure("staging_size", "2MiB"));
    for (int round = 0; round < 2; round++) {
        CUcontext own;
        assert_cuda(cuCtxCreate(&own, NULL, 0, 0));
        read_from(own, PLAIN);
        assert_cuda(cuCtxDestroy(own));
    }
    read_from(current_context(), POOL);
    assert_cuda(cuDevicePrimaryCtxReset(0));
    gpu_start(NULL);
    read_from(current_context(), POOL);
}

static void devices_are_parsed_and_allocated_on(void **state)
{
    (void)state;
    int device;
    assert_error(hr_device_parse("gpu", &device), EINVAL, "cuda, cuda:N or cpu");
    assert_error(hr_device_parse("cuda:", &device), EINVAL, "'cuda:'");
    assert_error(hr_device_parse("cuda:99", &device), ENODEV, "no GPU 99");
    hr_buffer *buffer;
    assert_error(hr_buffer_alloc(0, 100 * HR_TIB, &buffer), ENOMEM, "no room");
    for (device = HR_DEVICE_PINNED; device < gpu_count(); device++) {
        char back[4] = "";
        assert_ok(hr_buffer_alloc(device, 4, &buffer));
        assert_ok(hr_copy(hr_buffer_data(buffer), "abc", 4));
        assert_ok(hr_copy(back, hr_buffer_data(buffer), 4));
        assert_string_equal(back, "abc");
        hr_buffer_free(buffer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_thread_without_a_context_can_read_and_gets_none),
        TEST(the_buffer_may_be_on_another_gpu_than_the_current_one),
        TEST(a_stream_of_another_context_is_followed),
        TEST(contexts_may_be_destroyed_and_reset_between_transfers),
        TEST(devices_are_parsed_and_allocated_on),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
