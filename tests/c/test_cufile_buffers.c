/* Registered buffers. The double aborts if a registration is used after its memory was freed. */
#include <pthread.h>

#include "headrace/explain.h"
#include "support/gds.h"

#include <cufile.h>

#define SIZE (4 * HR_MIB)

static struct sample sample;

static int set_up(void **state)
{
    gds_start(state);
    sample = sample_create(SIZE);
    return 0;
}

static int tear_down(void **state)
{
    sample_destroy(&sample);
    return gds_stop(state);
}

/* How many of a read's calls named a registered buffer. */
static uint64_t registered_calls_of_a_read(const struct memory *memory)
{
    assert_ok(hr_configure("compat_mode", "off"));
    assert_ok(hr_configure("task_size", "1MiB"));
    uint64_t before = cufile_double_totals().registered_calls;
    hr_report report = read_and_verify(&sample, memory);
    assert_int_equal(report.routes[HR_ROUTE_GDS], SIZE);
    uint64_t calls = cufile_double_totals().registered_calls - before;
    hr_explanation plan = HR_EXPLANATION_INIT;
    assert_ok(hr_explain(sample.file, memory->data, SIZE, 0, 0, NULL, &plan));
    assert_int_equal(plan.cufile.registered, report_mentions(&report, "buffer is registered"));
    return calls;
}

static void a_range_inside_a_registration_uses_it_until_its_last_owner_ends_it(void **state)
{
    (void)state;
    for (enum memory_kind kind = PLAIN; kind <= VMM; kind++) {
        struct memory memory = memory_create(kind, 2 * SIZE);
        struct memory inner = {kind, memory.data + 8192, SIZE};
        hr_registration *first;
        hr_registration *second;
        assert_ok(hr_register(memory.data, memory.size, NULL, &first));
        assert_ok(hr_register(memory.data, memory.size, NULL, &second));
        assert_int_equal(cufile_double_totals().buffers, 1);
        hr_deregister(first);
        assert_int_equal(registered_calls_of_a_read(&inner), 4);
        hr_deregister(second);
        assert_int_equal(cufile_double_totals().buffers, 0);
        assert_int_equal(registered_calls_of_a_read(&inner), 0);
        memory_destroy(&memory);
    }
}

static void a_read_may_run_past_the_end_of_a_registration(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, SIZE);
    hr_registration *registration;
    assert_ok(hr_register(memory.data, HR_MIB / 2, NULL, &registration));
    assert_int_equal(registered_calls_of_a_read(&memory), 1);
    hr_deregister(registration);
    memory_destroy(&memory);
}

static void replace_mapping(const char *address)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle pages;
    assert_cuda(cuMemUnmap((CUdeviceptr)address, VMM_PIECE));
    assert_cuda(cuMemCreate(&pages, VMM_PIECE, &properties, 0));
    assert_cuda(cuMemMap((CUdeviceptr)address, VMM_PIECE, 0, pages, 0));
    assert_cuda(cuMemSetAccess((CUdeviceptr)address, VMM_PIECE, &access, 1));
    assert_cuda(cuMemRelease(pages));
}

static void new_pages_under_any_part_of_a_registration_end_it(void **state)
{
    (void)state;
    struct memory memory = memory_create(VMM, SIZE);
    for (size_t at = 0; at < SIZE; at += VMM_PIECE) {
        hr_registration *stale;
        hr_registration *fresh;
        assert_ok(hr_register(memory.data, SIZE, NULL, &stale));
        replace_mapping(memory.data + at);
        assert_int_equal(registered_calls_of_a_read(&memory), 0);
        assert_ok(hr_register(memory.data, SIZE, NULL, &fresh));
        hr_deregister(stale);
        assert_int_equal(registered_calls_of_a_read(&memory), 4);
        hr_deregister(fresh);
    }
    memory_destroy(&memory);
}

static void an_address_that_is_freed_and_allocated_again_is_not_registered(void **state)
{
    (void)state;
    for (enum memory_kind kind = PLAIN; kind <= POOL; kind++) {
        struct memory memory = memory_create(kind, SIZE);
        const char *address = memory.data;
        hr_registration *stale;
        assert_ok(hr_register(memory.data, SIZE, NULL, &stale));
        memory_destroy(&memory);
        memory = memory_create(kind, SIZE);
        print_message("the address %s reused\n", memory.data == address ? "was" : "was not");
        assert_int_equal(registered_calls_of_a_read(&memory), 0);
        hr_deregister(stale);
        assert_int_equal(cufile_double_totals().buffers, 0);
        memory_destroy(&memory);
    }
}

static void a_registration_waits_for_the_first_transfer_that_uses_cufile(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, SIZE);
    hr_registration *registration;
    assert_ok(hr_configure("compat_mode", "on"));
    assert_ok(hr_register(memory.data, SIZE, NULL, &registration));
    assert_int_equal(cufile_double_totals().buffers, 0);
    assert_int_equal(registered_calls_of_a_read(&memory), 4);
    hr_deregister(registration);

    assert_ok(hr_configure("compat_mode", "on"));
    assert_ok(hr_register(memory.data, SIZE, NULL, &registration));
    BEHAVE(.buffer_refusal = CU_FILE_GPU_MEMORY_PINNING_FAILED);
    assert_int_equal(registered_calls_of_a_read(&memory), 0);
    hr_deregister(registration);
    memory_destroy(&memory);
}

static void ending_a_registration_spares_the_transfer_that_uses_it(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, SIZE);
    hr_registration *registration;
    hr_request *request;
    assert_ok(hr_configure("compat_mode", "off"));
    assert_ok(hr_register(memory.data, SIZE, NULL, &registration));
    BEHAVE(.delay_microseconds = 500000);
    uint64_t calls = cufile_double_totals().calls;
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, NULL, &request));
    while (cufile_double_totals().calls == calls) {
        usleep(100);
    }
    hr_deregister(registration);
    assert_int_equal(cufile_double_totals().buffers, 1);
    assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
    assert_int_equal(cufile_double_totals().buffers, 0);
    assert_memory_holds(&memory, sample.bytes);
    hr_request_free(request);
    memory_destroy(&memory);
}

static void *register_over_and_over(void *memory)
{
    for (int i = 0; i < 3000; i++) {
        hr_registration *registration;
        if (hr_register(memory, 4096, NULL, &registration) == 0) {
            hr_deregister(registration);
        }
    }
    return NULL;
}

static void registering_does_not_disturb_a_longer_read_at_the_same_address(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, 64 * HR_KIB);
    assert_ok(hr_configure("compat_mode", "off"));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, register_over_and_over, memory.data), 0);
    int failures = 0;
    while (pthread_tryjoin_np(thread, NULL) != 0) {
        failures += hr_read(sample.file, memory.data, memory.size, 0, NULL, NULL) != 0;
    }
    assert_int_equal(failures, 0);
    memory_destroy(&memory);
}

static void bad_registrations_are_refused_with_the_cause(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, SIZE);
    struct memory managed = memory_create(MANAGED, HR_MIB);
    hr_registration *registration;
    hr_registration *other;
    assert_ok(hr_register(sample.bytes, SIZE, NULL, &other));
    assert_null(other);
    assert_error(hr_register(NULL, 1, NULL, &other), EINVAL, "NULL");
    assert_error(hr_register(memory.data, 64 * SIZE, NULL, &other), EINVAL, "too small");
    assert_error(hr_register(managed.data, HR_MIB, NULL, &other), ENOTSUP, "error 5013");
    assert_ok(hr_register(memory.data, SIZE, NULL, &registration));
    assert_error(hr_register(memory.data, 4096, NULL, &other), EINVAL, "already registered");
    hr_deregister(registration);
    BEHAVE(.buffer_refusal = CU_FILE_GPU_MEMORY_PINNING_FAILED);
    assert_error(hr_register(memory.data, SIZE, NULL, &other), ENOTSUP, "error 5036");
    assert_null(other);
    memory_destroy(&managed);
    memory_destroy(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GDS_TEST(a_range_inside_a_registration_uses_it_until_its_last_owner_ends_it),
        GDS_TEST(a_read_may_run_past_the_end_of_a_registration),
        GDS_TEST(new_pages_under_any_part_of_a_registration_end_it),
        GDS_TEST(an_address_that_is_freed_and_allocated_again_is_not_registered),
        GDS_TEST(a_registration_waits_for_the_first_transfer_that_uses_cufile),
        GDS_TEST(ending_a_registration_spares_the_transfer_that_uses_it),
        GDS_TEST(registering_does_not_disturb_a_longer_read_at_the_same_address),
        GDS_TEST(bad_registrations_are_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
