/* Which streams a transfer waits for, and which it leaves alone. */
#include "support/gpu.h"

#define SIZE (6 * HR_MIB)

struct scene {
    struct sample sample;
    struct memory memory;
    struct memory other;
    hr_options options;
};

static struct scene set_scene(enum memory_kind kind, CUstream stream)
{
    struct scene scene = {sample_create(SIZE), memory_create(kind, SIZE),
                          memory_create(PLAIN, SIZE), HR_OPTIONS_INIT};
    scene.options.stream = stream;
    return scene;
}

static void clear_scene(struct scene *scene)
{
    stream_release();
    assert_cuda(cuCtxSynchronize());
    memory_destroy(&scene->other);
    memory_destroy(&scene->memory);
    sample_destroy(&scene->sample);
}

static void queue_copy(const struct memory *to, const struct memory *from, CUstream stream)
{
    assert_cuda(cuMemcpyAsync((CUdeviceptr)to->data, (CUdeviceptr)from->data, SIZE, stream));
}

static void expect_to_wait_for_release(hr_request *request)
{
    assert_int_equal(hr_request_wait(request, 0.05, NULL), HR_PENDING);
    stream_release();
    assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
    hr_request_free(request);
}

static void a_write_gets_the_data_that_its_stream_is_still_making(void **state)
{
    (void)state;
    CUstream streams[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD,
                          stream_create(CU_STREAM_NON_BLOCKING)};
    for (size_t i = 0; i < 2 * HR_COUNT_OF(streams); i++) {
        CUstream stream = streams[i / 2];
        struct scene scene = set_scene(i % 2 ? PINNED : PLAIN, stream);
        char *finished = memory_snapshot(&scene.other);
        hr_request *request;
        stream_hold(stream);
        queue_copy(&scene.memory, &scene.other, stream);
        assert_ok(hr_submit_write(scene.sample.file, scene.memory.data, SIZE, 0, &scene.options,
                                  &request));
        expect_to_wait_for_release(request);
        assert_file_holds(&scene.sample, finished, SIZE);
        free(finished);
        clear_scene(&scene);
    }
}

static void a_read_spares_data_that_its_stream_has_yet_to_use(void **state)
{
    (void)state;
    struct scene scene = set_scene(POOL, NULL);
    char *old = memory_snapshot(&scene.memory);
    hr_request *request;
    stream_hold(NULL);
    queue_copy(&scene.other, &scene.memory, NULL);
    assert_ok(hr_submit_read(scene.sample.file, scene.memory.data, SIZE, 0, NULL, &request));
    expect_to_wait_for_release(request);
    assert_memory_holds(&scene.other, old);
    assert_memory_holds(&scene.memory, scene.sample.bytes);
    free(old);
    clear_scene(&scene);
}

static void work_on_an_unrelated_stream_is_not_waited_for(void **state)
{
    (void)state;
    static const unsigned kinds[] = {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT};
    for (size_t i = 0; i < HR_COUNT_OF(kinds); i++) {
        struct scene scene = set_scene(PLAIN, NULL);
        hr_request *request;
        stream_hold(stream_create(kinds[i]));
        assert_ok(hr_submit_read(scene.sample.file, scene.memory.data, SIZE, 0, NULL, &request));
        assert_ok(hr_request_wait(request, 10, NULL));
        assert_memory_holds(&scene.memory, scene.sample.bytes);
        hr_request_free(request);
        clear_scene(&scene);
    }
}

static void requests_behind_a_stalled_stream_starve_nobody_and_can_be_cancelled(void **state)
{
    (void)state;
    struct scene scene = set_scene(PLAIN, stream_create(CU_STREAM_NON_BLOCKING));
    hr_request *requests[256];
    size_t piece = SIZE / HR_COUNT_OF(requests);
    stream_hold(scene.options.stream);
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        assert_ok(hr_submit_read(scene.sample.file, scene.memory.data + (i * piece), piece,
                                 i * piece, &scene.options, &requests[i]));
    }
    hr_request *extra;
    assert_ok(
        hr_submit_write(scene.sample.file, scene.other.data, SIZE, 0, &scene.options, &extra));
    assert_true(hr_request_cancel(extra));
    assert_error(hr_request_wait(extra, 10, NULL), ECANCELED, "cancelled");
    hr_request_free(extra);
    assert_ok(hr_submit_read(scene.sample.file, scene.other.data, SIZE, 0, NULL, &extra));
    assert_ok(hr_request_wait(extra, 10, NULL));
    hr_request_free(extra);

    stream_release();
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        assert_ok(hr_request_wait(requests[i], HR_FOREVER, NULL));
        hr_request_free(requests[i]);
    }
    assert_memory_holds(&scene.memory, scene.sample.bytes);
    clear_scene(&scene);
}

static void work_queued_after_a_stream_ordered_submit_sees_its_data(void **state)
{
    (void)state;
    struct scene scene = set_scene(PLAIN, stream_create(CU_STREAM_NON_BLOCKING));
    scene.options.flags = HR_STREAM_ORDERED;
    assert_ok(hr_submit_read(scene.sample.file, scene.memory.data, SIZE, 0, &scene.options, NULL));
    queue_copy(&scene.other, &scene.memory, scene.options.stream);
    assert_cuda(cuStreamSynchronize(scene.options.stream));
    assert_memory_holds(&scene.other, scene.sample.bytes);
    clear_scene(&scene);
}

static void a_capture_survives_transfers_and_its_own_stream_is_refused(void **state)
{
    (void)state;
    static const unsigned kinds[] = {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT};
    for (size_t i = 0; i < HR_COUNT_OF(kinds); i++) {
        CUstream capturing = stream_create(kinds[i]);
        struct scene scene = set_scene(PLAIN, capturing);
        hr_file *file = scene.sample.file;
        hr_request *request;
        CUgraph graph;
        /* Another slot size, so that the arena has to pin during the capture. */
        assert_ok(hr_configure("staging_size", i == 0 ? "30MiB" : "15MiB"));
        assert_ok(hr_read(file, scene.other.data, 1, 0, NULL, NULL));
        assert_cuda(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
        assert_error(hr_read(file, scene.memory.data, SIZE, 0, &scene.options, NULL), EBUSY,
                     "capturing");
        assert_ok(hr_read(file, scene.memory.data, SIZE, 0, NULL, NULL));
        assert_ok(hr_submit_write(file, scene.memory.data, SIZE, 0, NULL, &request));
        assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
        assert_cuda(cuStreamEndCapture(capturing, &graph));
        assert_memory_holds(&scene.memory, scene.sample.bytes);
        hr_request_free(request);
        clear_scene(&scene);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_write_gets_the_data_that_its_stream_is_still_making),
        TEST(a_read_spares_data_that_its_stream_has_yet_to_use),
        TEST(work_on_an_unrelated_stream_is_not_waited_for),
        TEST(requests_behind_a_stalled_stream_starve_nobody_and_can_be_cancelled),
        TEST(work_queued_after_a_stream_ordered_submit_sees_its_data),
        TEST(a_capture_survives_transfers_and_its_own_stream_is_refused),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
