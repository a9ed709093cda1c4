/* The verdict on cuFile's path, and above all that it is never a false gds. */
#include "support/gds.h"

#include <cufile.h>

#define SIZE (4 * HR_MIB)

static struct sample sample;
static struct sample odd;
static struct memory memory;

static int set_up(void **state)
{
    gds_start(state);
    sample = sample_create(SIZE);
    odd = sample_create(SIZE);
    memory = memory_create(PLAIN, 2 * SIZE);
    return 0;
}

static int tear_down(void **state)
{
    memory_destroy(&memory);
    sample_destroy(&sample);
    sample_destroy(&odd);
    return gds_stop(state);
}

static void demand_cufile(void)
{
    assert_ok(hr_configure("compat_mode", "off"));
    assert_ok(hr_configure("task_size", "256KiB"));
}

static void each_path_gets_its_verdict_and_only_gds_satisfies_require_gds(void **state)
{
    (void)state;
    static const struct {
        enum cufile_path path;
        hr_route route;
        const char *words;
    } cases[] = {
        {PATH_NVFS, HR_ROUTE_GDS, "nvfs=16"},
        {PATH_P2P, HR_ROUTE_GDS, "p2p=16"},
        {PATH_POSIX, HR_ROUTE_CUFILE_COMPAT, "posix"},
        {PATH_ROUTED, HR_ROUTE_CUFILE_UNVERIFIED, "dynamic routing"},
        {PATH_UNNAMED, HR_ROUTE_CUFILE_UNVERIFIED, "under no path"},
        {PATH_UNCOUNTED, HR_ROUTE_CUFILE_UNVERIFIED, "missed some"},
    };
    demand_cufile();
    for (size_t i = 0; i < 2 * HR_COUNT_OF(cases); i++) {
        /* On every task, then on the last alone. */
        off_t from = i % 2 == 0 ? 0 : SIZE - (256 * HR_KIB);
        BEHAVE(.odd_file = inode_of(&sample), .odd_offset = from, .odd_path = cases[i / 2].path);
        assert_ok(hr_configure("require_gds", "false"));
        hr_report report = read_and_verify(&sample, &memory);
        assert_int_equal(report.routes[cases[i / 2].route], SIZE);
        assert_true(from > 0 || report_mentions(&report, cases[i / 2].words));
        assert_ok(hr_write(sample.file, memory.data, SIZE, 0, NULL, &report));
        assert_int_equal(report.routes[cases[i / 2].route], SIZE);

        assert_ok(hr_configure("require_gds", "true"));
        int rc = hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL);
        if (cases[i / 2].route == HR_ROUTE_GDS) {
            assert_ok(rc);
        } else {
            assert_error(rc, ENOTSUP, cases[i / 2].words);
        }
    }
}

/* Reads both files at once. */
static void race(hr_report *of_sample, hr_report *of_odd)
{
    hr_request *requests[2];
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, NULL, &requests[0]));
    assert_ok(hr_submit_read(odd.file, memory.data + SIZE, SIZE / 4, 0, NULL, &requests[1]));
    *of_sample = (hr_report)HR_REPORT_INIT;
    *of_odd = (hr_report)HR_REPORT_INIT;
    assert_ok(hr_request_wait(requests[0], HR_FOREVER, of_sample));
    assert_ok(hr_request_wait(requests[1], HR_FOREVER, of_odd));
    hr_request_free(requests[0]);
    hr_request_free(requests[1]);
}

static void a_neighbours_dma_never_vouches_for_a_transfer(void **state)
{
    (void)state;
    static const enum cufile_path paths[] = {PATH_POSIX, PATH_ROUTED, PATH_UNNAMED, PATH_UNCOUNTED};
    demand_cufile();
    assert_ok(hr_configure("threads", "8"));
    int overlaps = 0;
    for (size_t round = 0; round < 80; round++) {
        BEHAVE(.odd_file = inode_of(&odd), .odd_path = paths[round % 4],
               .odd_on_other_gpu = round % 8 >= 4, .delay_microseconds = 1000);
        hr_report direct;
        hr_report other;
        race(&direct, &other);
        assert_int_equal(other.routes[HR_ROUTE_GDS], 0);
        assert_int_equal(direct.routes[HR_ROUTE_CUFILE_COMPAT], 0);
        overlaps += other.cufile.nvfs > 0;
    }
    assert_true(overlaps > 20);
}

static void overlapping_transfers_that_agree_keep_their_verdict(void **state)
{
    (void)state;
    demand_cufile();
    assert_ok(hr_configure("threads", "8"));
    for (int round = 0; round < 20; round++) {
        hr_route route = round % 2 == 0 ? HR_ROUTE_GDS : HR_ROUTE_CUFILE_COMPAT;
        BEHAVE(.path = route == HR_ROUTE_GDS ? PATH_NVFS : PATH_POSIX, .delay_microseconds = 1000);
        hr_report first;
        hr_report second;
        race(&first, &second);
        assert_int_equal(first.routes[route], SIZE);
        assert_int_equal(second.routes[route], SIZE / 4);
    }
}

static bool reset_counters(void *unused, uint64_t nbytes)
{
    (void)unused;
    (void)nbytes;
    cuFileStatsReset();
    return true;
}

static void another_librarys_meddling_leaves_it_unverified(void **state)
{
    (void)state;
    demand_cufile();
    assert_ok(hr_configure("threads", "1"));
    BEHAVE(.delay_microseconds = 10000);
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = reset_counters;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample.file, memory.data, SIZE, 0, &options, &report));
    assert_int_equal(report.routes[HR_ROUTE_CUFILE_UNVERIFIED], SIZE);
    assert_true(report_mentions(&report, "were reset"));

    cuFileSetStatsLevel(1);
    report = read_and_verify(&sample, &memory);
    assert_true(report_mentions(&report, "switched off"));
    uint64_t calls = cufile_double_totals().calls;
    assert_ok(hr_configure("require_gds", "true"));
    assert_error(hr_write(sample.file, memory.data, SIZE, 0, NULL, NULL), ENOTSUP, "switched off");
    assert_int_equal(cufile_double_totals().calls, calls);
    cuFileSetStatsLevel(3);
}

/* Wipes the posix count out, and refills all the others with DMA of its own. */
static bool reset_and_refill(void *is_done, uint64_t nbytes)
{
    (void)nbytes;
    if (!*(bool *)is_done) {
        *(bool *)is_done = true;
        BEHAVE(.path = PATH_NVFS);
        cuFileStatsReset();
        CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = odd.fd};
        CUfileHandle_t handle;
        cuFileHandleRegister(&handle, &description);
        for (int i = 0; i < 16; i++) {
            cuFileRead(handle, memory.data + SIZE, SIZE, 0, 0);
        }
        cuFileHandleDeregister(handle);
    }
    return true;
}

static void a_reset_does_not_hide_an_earlier_posix_task(void **state)
{
    (void)state;
    demand_cufile();
    assert_ok(hr_configure("threads", "1"));
    cuFileStatsReset();
    BEHAVE(.path = PATH_POSIX, .delay_microseconds = 60000);
    bool is_done = false;
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = reset_and_refill;
    options.user_data = &is_done;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample.file, memory.data, SIZE, 0, &options, &report));
    assert_int_equal(report.routes[HR_ROUTE_CUFILE_UNVERIFIED], SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GDS_TEST(each_path_gets_its_verdict_and_only_gds_satisfies_require_gds),
        GDS_TEST(a_neighbours_dma_never_vouches_for_a_transfer),
        GDS_TEST(overlapping_transfers_that_agree_keep_their_verdict),
        GDS_TEST(another_librarys_meddling_leaves_it_unverified),
        GDS_TEST(a_reset_does_not_hide_an_earlier_posix_task),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
