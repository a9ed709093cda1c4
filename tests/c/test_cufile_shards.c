/* Loads whose shards take different routes, and so make several plans of one list. */
#include <fcntl.h>
#include <sys/stat.h>

#include "support/gds.h"
#include "support/model.h"

#define SHARDS 4
#define ROWS 2101
#define COLUMNS 4099
#define TENSOR_SIZE ((size_t)ROWS * COLUMNS)
#define MAX_READS 6

static struct place place;
static hr_checkpoint *checkpoint;
static char *bytes[SHARDS];

/* Each shard has one matrix of bytes. */
static int save_shards(void **state)
{
    static const char *const names[SHARDS] = {"a", "b", "c", "d"};
    static const int64_t shape[] = {ROWS, COLUMNS};
    int rc = gds_start(state);
    hr_tensor tensors[SHARDS];
    for (size_t i = 0; i < SHARDS; i++) {
        tensors[i] = (hr_tensor)HR_TENSOR_INIT;
        tensors[i].name = names[i];
        tensors[i].rank = 2;
        tensors[i].shape = shape;
        tensors[i].nbytes = TENSOR_SIZE;
        tensors[i].data = bytes[i] = random_bytes(TENSOR_SIZE);
    }
    hr_contents contents = HR_CONTENTS_INIT;
    contents.tensors = tensors;
    contents.count = SHARDS;
    contents.max_shard_size = TENSOR_SIZE;
    place = place_create();
    assert_ok(hr_save(place.path, &contents, NULL, NULL));
    return rc | hr_checkpoint_open(place.path, HR_FORMAT_SAFETENSORS, &checkpoint);
}

static int delete_shards(void **state)
{
    hr_checkpoint_close(checkpoint);
    for (size_t i = 0; i < SHARDS; i++) {
        free(bytes[i]);
    }
    place_destroy(&place);
    return gds_stop(state);
}

static const char *shard(size_t index)
{
    return hr_checkpoint_tensor(checkpoint, index)->file;
}

static ino_t inode_of_shard(size_t index)
{
    struct stat status;
    assert_int_equal(stat(shard(index), &status), 0);
    return status.st_ino;
}

static void cache_up_to(size_t index, off_t end)
{
    static char room[HR_MIB];
    int fd = open(shard(index), O_RDONLY);
    assert_true(fd >= 0);
    while (end > 0 && read(fd, room, sizeof room) > 0) {
    }
    posix_fadvise(fd, end, 0, POSIX_FADV_DONTNEED);
    close(fd);
}

/* Loads the first `rows` of every shard, each with one copy if they are few. */
static int load_rows(int64_t rows, int failing_copy, hr_report *report)
{
    hr_selection selection[] = {{rows, 0, 1, NULL}, {COLUMNS, 0, 1, NULL}};
    struct memory memory[SHARDS];
    hr_tensor_read reads[SHARDS];
    for (size_t i = 0; i < SHARDS; i++) {
        memory[i] = memory_create(PLAIN, (size_t)rows * COLUMNS);
        reads[i] = (hr_tensor_read){
            sizeof reads[i], i, memory[i].data, memory[i].size, selection, NULL, 0};
    }
    if (failing_copy >= 0) {
        need_double()->delay_copies(20000);
        need_double()->fail_call("copy", failing_copy, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    int rc = hr_read_tensors(checkpoint, reads, SHARDS, NULL, report);
    gpu_restore();
    for (size_t i = 0; i < SHARDS; i++) {
        memory_destroy(&memory[i]);
    }
    return rc;
}

static void a_late_failure_of_a_shared_plan_stops_the_next_and_blames_no_shard(void **state)
{
    (void)state;
    for (size_t i = 0; i < SHARDS; i++) {
        cache_up_to(i, i < 3 ? (off_t)HR_GIB : 0);
    }
    assert_ok(hr_configure("threads", "1"));
    assert_ok(hr_configure("gds_threshold", "0"));
    assert_true(load_rows(64, 2, NULL) < 0);
    assert_null(strstr(hr_last_error()->message, "shard '"));
}

static void a_refusal_by_require_gds_names_the_shard(void **state)
{
    (void)state;
    assert_ok(hr_configure("require_gds", "true"));
    assert_ok(hr_configure("compat_mode", "on"));
    assert_error(load_rows(64, -1, NULL), ENOTSUP, shard(0));
}

static void each_verdict_quotes_its_own_shards_counters(void **state)
{
    (void)state;
    BEHAVE(.path = PATH_NVFS, .odd_file = inode_of_shard(1), .odd_path = PATH_POSIX);
    assert_ok(hr_configure("compat_mode", "off"));
    hr_report report = HR_REPORT_INIT;
    assert_ok(load_rows(512, -1, &report));
    assert_int_equal(report.routes[HR_ROUTE_GDS], 3 * report.routes[HR_ROUTE_CUFILE_COMPAT]);
    assert_true(report_mentions(&report, "and the GPU: n=3, posix=0"));
    assert_true(report_mentions(&report, "in host memory: n=1, posix=1"));
}

static void pick(uint64_t *random, const char *setting, const char *a, const char *b, const char *c)
{
    assert_ok(hr_configure(setting, (const char *[]){a, b, c}[random_below(random, 3)]));
}

static void randomise_routes(uint64_t *random)
{
    pick(random, "threads", "1", "3", "8");
    pick(random, "prefer", "speed", "speed", "low_cpu");
    pick(random, "cache", "auto", "keep", "bypass");
    pick(random, "compat_mode", "auto", "auto", "on");
    pick(random, "task_size", "auto", "1000000", "16MiB");
    pick(random, "staging_size", "1MiB", "64MiB", "64MiB");
    pick(random, "pin_limit", "5MiB", "1GiB", "1GiB");
    ino_t odd_file =
        random_below(random, 3) == 0 ? inode_of_shard(random_below(random, SHARDS)) : 0;
    int failing_call = random_below(random, 3) == 0 ? (int)random_below(random, 6) : 0;
    BEHAVE(.path = PATH_NVFS, .odd_file = odd_file, .odd_path = PATH_POSIX,
           .failing_call = failing_call, .failure = -1, .failure_errno = EIO);
    for (size_t i = 0; i < SHARDS; i++) {
        cache_up_to(i, (off_t)(random_below(random, 3) * 6 * HR_MIB));
    }
}

/* Mostly all of the matrix, and else some rows, some columns, rows backwards or nothing. */
static void select_randomly(uint64_t *random, hr_selection selection[2])
{
    int64_t place_in_half = (int64_t)random_below(random, ROWS / 2);
    const hr_selection rows[] = {
        {ROWS / 2, place_in_half, 1, NULL}, {ROWS / 2, ROWS - 1, -2, NULL}, {0, 0, 1, NULL}};
    uint64_t way = random_below(random, 8);
    selection[0] = way < HR_COUNT_OF(rows) ? rows[way] : (hr_selection){ROWS, 0, 1, NULL};
    selection[1] = (hr_selection){way == 3 ? place_in_half : COLUMNS, way == 3 ? 77 : 0, 1, NULL};
}

static void load_randomly(uint64_t *random)
{
    size_t count = 1 + random_below(random, MAX_READS);
    hr_selection selections[MAX_READS][2];
    hr_tensor_read reads[MAX_READS];
    struct memory memory[MAX_READS];
    char *expected[MAX_READS];
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t index = random_below(random, SHARDS);
        select_randomly(random, selections[i]);
        const hr_selection rows = selections[i][0];
        const hr_selection columns = selections[i][1];
        size_t size = (size_t)(rows.count * columns.count);
        memory[i] = memory_create(PLAIN, size + 2);
        expected[i] = memory_snapshot(&memory[i]);
        for (int64_t row = 0; row < rows.count; row++) {
            memcpy(expected[i] + 1 + (row * columns.count),
                   bytes[index] + ((rows.start + (row * rows.step)) * COLUMNS) + columns.start,
                   (size_t)columns.count);
        }
        reads[i] = (hr_tensor_read){
            sizeof reads[i], index, memory[i].data + 1, size, selections[i], NULL, 0};
        total += size;
    }
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read_tensors(checkpoint, reads, count, NULL, &report));
    assert_int_equal(report.nbytes, total);
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        total -= report.routes[route];
    }
    assert_int_equal(total, 0);
    for (size_t i = 0; i < count; i++) {
        assert_memory_holds(&memory[i], expected[i]);
        memory_destroy(&memory[i]);
        free(expected[i]);
    }
}

static void any_selections_come_whole_by_any_mix_of_routes(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < 12; round++) {
        /* A handle remembers that cuFile has failed it. */
        hr_checkpoint_close(checkpoint);
        assert_ok(hr_checkpoint_open(place.path, HR_FORMAT_SAFETENSORS, &checkpoint));
        randomise_routes(&random);
        load_randomly(&random);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GDS_TEST(a_late_failure_of_a_shared_plan_stops_the_next_and_blames_no_shard),
        GDS_TEST(a_refusal_by_require_gds_names_the_shard),
        GDS_TEST(each_verdict_quotes_its_own_shards_counters),
        GDS_TEST(any_selections_come_whole_by_any_mix_of_routes)};
    return cmocka_run_group_tests(tests, save_shards, delete_shards);
}
