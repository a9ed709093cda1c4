/* Tensors between files and every kind of memory. */
#include <pthread.h>
#include <sched.h>

#include "support/faults.h"
#include "support/model.h"

static void models_come_back_whole_by_every_route(void **state)
{
    (void)state;
    static const char *const caches[] = {"auto", "bypass", "keep"};
    uint64_t random = test_seed();
    for (int round = 0; round < 2 * (MEMORY_KIND_COUNT + 1); round++) {
        assert_ok(hr_configure("cache", caches[round % 3]));
        assert_ok(hr_configure("threads", round % 5 ? "4" : "1"));
        assert_ok(hr_configure("staging_size", round % 4 ? "1MiB" : "128MiB"));
        struct place place = place_create();
        struct model *model = model_create(&random, 9, round % 4 == 1 ? 9000 : 500000, round / 2);
        model->contents.max_shard_size = round % 2 ? model->nbytes / 2 : 0;
        hr_report report = HR_REPORT_INIT;
        assert_ok(hr_save(place.path, &model->contents, NULL, &report));
        assert_int_equal(report.nbytes, model->nbytes);
        model_load(model, place.path, random_below(&random, MEMORY_KIND_COUNT + 1));
        model_free(model);
        place_destroy(&place);
    }
}

static void odd_sized_tensors_are_one_direct_write_and_one_direct_read(void **state)
{
    (void)state;
    struct sample probe = sample_create_cold(4096);
    sample_destroy(&probe);
    uint64_t random = test_seed();
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind += 2) {
        struct place place = place_create();
        struct model *model = model_create(&random, MAX_TEST_TENSORS, HR_MIB, kind);
        hr_report report = HR_REPORT_INIT;
        assert_ok(hr_configure("cache", "auto"));
        assert_ok(hr_save(place.path, &model->contents, NULL, &report));
        /* The header fills a block, which is only the start of a larger page. */
        size_t head = (size_t)getpagesize() - 4096;
        assert_int_equal(report.routes[HR_ROUTE_BUFFERED],
                         head + ((model->nbytes - head) % (size_t)getpagesize()));
        assert_ok(hr_configure("cache", "bypass"));
        report = model_load(model, place.path, kind);
        assert_true(report.routes[HR_ROUTE_ODIRECT] >= hr_align_down(model->nbytes, 4 * HR_MIB));
        model_free(model);
        place_destroy(&place);
    }
}

#define RANK 3
#define MAX_PLACES 6
static const int64_t shape[RANK] = {4, 5, 6};
#define ELEMENTS ((size_t)4 * 5 * 6)

/* Each element is its own three indices. */
static uint32_t element_at(const int64_t at[RANK])
{
    return (uint32_t)(at[0] | (at[1] << 8) | (at[2] << 16));
}

/* The places of element `number`, in a box of those counts. */
static void unravel(size_t number, const int64_t counts[RANK], bool is_fortran, int64_t at[RANK])
{
    for (size_t i = 0; i < RANK; i++) {
        size_t axis = is_fortran ? i : RANK - 1 - i;
        at[axis] = (int64_t)number % counts[axis];
        number /= counts[axis];
    }
}

static hr_checkpoint *save_cube(const char *path, uint64_t flags)
{
    uint32_t cube[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++) {
        int64_t at[RANK];
        unravel(i, shape, flags & HR_FORTRAN_ORDER, at);
        cube[i] = flags & HR_BIG_ENDIAN ? __builtin_bswap32(element_at(at)) : element_at(at);
    }
    hr_tensor tensor = {sizeof tensor, "",   HR_DTYPE_U32, RANK, shape, sizeof cube,
                        flags,         NULL, NULL,         0,    cube,  NULL};
    hr_contents contents = {sizeof contents, HR_FORMAT_NPY, &tensor, 1, NULL, 0, 0,
                            HR_NO_SYNC,      NULL};
    assert_ok(hr_save(path, &contents, NULL, NULL));
    hr_checkpoint *checkpoint;
    assert_ok(hr_checkpoint_open(path, HR_FORMAT_NPY, &checkpoint));
    assert_int_equal(hr_checkpoint_tensor(checkpoint, 0)->flags, flags);
    return checkpoint;
}

/* Also lists its places. */
static hr_selection random_selection(uint64_t *random, int64_t size, int64_t places[MAX_PLACES])
{
    uint64_t way = random_below(random, 4);
    hr_selection selection = {size, 0, 1, NULL};
    if (way > 0) {
        selection.start = (int64_t)random_below(random, size);
        selection.step = way == 1 ? 1 : (int64_t)random_below(random, 5) - 2;
        selection.count = 1 + (int64_t)random_below(random, MAX_PLACES);
    }
    for (int64_t i = 0; i < selection.count; i++) {
        places[i] =
            way == 3 ? (int64_t)random_below(random, size) : selection.start + (i * selection.step);
        selection.count = places[i] < 0 || places[i] >= size ? i : selection.count;
    }
    selection.indices = way == 3 ? places : NULL;
    return selection;
}

static void read_random_selection(uint64_t *random, hr_checkpoint *checkpoint,
                                  const struct memory *memory)
{
    int64_t places[RANK][MAX_PLACES] = {{0}};
    int64_t counts[RANK];
    hr_selection selection[RANK];
    for (size_t axis = 0; axis < RANK; axis++) {
        selection[axis] = random_selection(random, shape[axis], places[axis]);
        counts[axis] = selection[axis].count;
    }
    size_t count = counts[0] * counts[1] * counts[2];
    uint32_t *expected = (uint32_t *)(void *)memory_snapshot(memory);
    for (size_t i = 0; i < count; i++) {
        int64_t at[RANK];
        unravel(i, counts, hr_checkpoint_tensor(checkpoint, 0)->flags & HR_FORTRAN_ORDER, at);
        expected[i] = element_at((int64_t[]){places[0][at[0]], places[1][at[1]], places[2][at[2]]});
    }
    hr_tensor_read read = {sizeof read, 0, memory->data, memory->size, selection, NULL, 0};
    hr_request *request;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_submit_read_tensors(checkpoint, &read, 1, NULL, &request));
    memset(places, 0xFF, sizeof places);
    memset(selection, 0xFF, sizeof selection);
    assert_ok(hr_request_wait(request, HR_FOREVER, &report));
    hr_request_free(request);
    assert_int_equal(report.nbytes, count * sizeof *expected);
    assert_memory_holds(memory, (char *)expected);
    free(expected);
}

static void any_selection_arrives_packed_and_little_endian(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    for (uint64_t round = 0; round < 8; round++) {
        hr_checkpoint *checkpoint = save_cube(place.path, round % 4);
        struct memory memory = memory_create(round < 4 ? PAGEABLE : PLAIN, 1000);
        for (int i = 0; i < 40; i++) {
            read_random_selection(&random, checkpoint, &memory);
        }
        memory_destroy(&memory);
        hr_checkpoint_close(checkpoint);
    }
    place_destroy(&place);
}

static void a_bad_read_is_refused_before_anything_moves(void **state)
{
    (void)state;
    struct place place = place_create();
    hr_checkpoint *checkpoint = save_cube(place.path, 0);
    struct memory memory = memory_create(PLAIN, ELEMENTS * 4);
    char *before = memory_snapshot(&memory);
    const hr_tensor_read good = {sizeof good, 0, memory.data, memory.size, NULL, NULL, 0};
    const struct {
        hr_tensor_read read;
        const char *words;
    } cases[] = {
        {{0}, "HR_TENSOR_READ_INIT"},
        {{sizeof good, 1, memory.data, memory.size, NULL, NULL, 0}, "no tensor 1"},
        {{sizeof good, 0, memory.data, memory.size - 1, NULL, NULL, 0}, "too small"},
        {{sizeof good, 0, NULL, memory.size, NULL, NULL, 0}, "NULL"},
        {{sizeof good, 0, memory.data, memory.size, (hr_selection[RANK]){{0}, {2, 4, 1, NULL}},
          NULL, 0},
         "index 5 is outside dimension 1"},
        {{sizeof good, 0, memory.data, memory.size, (hr_selection[RANK]){{3, 0, INT64_MAX, NULL}},
          NULL, 0},
         "overflows"},
        {{sizeof good, 0, memory.data, memory.size,
          (hr_selection[RANK]){{1, 0, 0, (int64_t[]){-1}}}, NULL, 0},
         "index -1"},
    };
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        hr_tensor_read reads[] = {good, cases[i].read};
        hr_request *request;
        assert_error(hr_read_tensors(checkpoint, reads, 2, NULL, NULL), EINVAL, cases[i].words);
        assert_error(hr_submit_read_tensors(checkpoint, reads, 2, NULL, &request), EINVAL,
                     place.path);
        assert_null(request);
    }
    fault_fail(CALL_THREAD_CREATE, 0, ALWAYS, EAGAIN);
    assert_error(hr_submit_read_tensors(checkpoint, &good, 1, NULL, NULL), EAGAIN, "no thread");
    assert_memory_holds(&memory, before);
    free(before);
    memory_destroy(&memory);
    hr_checkpoint_close(checkpoint);
    place_destroy(&place);
}

static void a_read_follows_its_stream_and_outlasts_its_checkpoint_unless_cancelled(void **state)
{
    (void)state;
    struct place place = place_create();
    struct memory memory = memory_create(PLAIN, ELEMENTS * 4);
    char *before = memory_snapshot(&memory);
    hr_checkpoint *checkpoint = save_cube(place.path, 0);
    CUstream stream = stream_create(CU_STREAM_NON_BLOCKING);
    hr_tensor_read read = {sizeof read, 0, memory.data, memory.size, NULL, stream, 0};
    hr_request *cancelled;
    hr_request *request;
    stream_hold(stream);
    assert_ok(hr_submit_read_tensors(checkpoint, &read, 1, NULL, &cancelled));
    assert_ok(hr_submit_read_tensors(checkpoint, &read, 1, NULL, &request));
    hr_checkpoint_close(checkpoint);
    assert_true(hr_request_cancel(cancelled));
    assert_error(hr_request_wait(cancelled, HR_FOREVER, NULL), ECANCELED, place.path);
    assert_int_equal(hr_request_wait(request, 0.02, NULL), HR_PENDING);
    assert_memory_holds(&memory, before);
    stream_release();
    assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
    assert_int_equal(hr_request_progress(request), memory.size);
    assert_false(hr_request_cancel(request));
    hr_request_free(cancelled);
    hr_request_free(request);
    free(before);
    memory_destroy(&memory);
    place_destroy(&place);
}

static void *submit_from_one_cpu(void *checkpoint)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    hr_request *request = NULL;
    bool is_well = sched_setaffinity(0, sizeof cpus, &cpus) == 0 &&
                   hr_submit_read_tensors(checkpoint, NULL, 0, NULL, &request) == 0 &&
                   hr_request_wait(request, HR_FOREVER, NULL) == 0 &&
                   sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
    hr_request_free(request);
    return is_well ? checkpoint : NULL;
}

static void a_submit_that_ends_at_once_leaves_its_callers_affinity_alone(void **state)
{
    (void)state;
    struct place place = place_create();
    hr_checkpoint *checkpoint = save_cube(place.path, 0);
    pthread_t thread;
    void *result;
    fault_let_new_threads_go_first();
    assert_int_equal(pthread_create(&thread, NULL, submit_from_one_cpu, checkpoint), 0);
    assert_int_equal(pthread_join(thread, &result), 0);
    assert_non_null(result);
    hr_checkpoint_close(checkpoint);
    place_destroy(&place);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(models_come_back_whole_by_every_route),
        TEST(odd_sized_tensors_are_one_direct_write_and_one_direct_read),
        TEST(any_selection_arrives_packed_and_little_endian),
        TEST(a_bad_read_is_refused_before_anything_moves),
        TEST(a_read_follows_its_stream_and_outlasts_its_checkpoint_unless_cancelled),
        TEST(a_submit_that_ends_at_once_leaves_its_callers_affinity_alone),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
