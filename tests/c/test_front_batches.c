/* The cuFile front end's batches. */
#include "support/front.h"

#define COUNT 64
#define PIECE 20011
#define SIZE ((size_t)COUNT * PIECE)

static struct sample sample;
static struct memory memory;
static CUfileBatchHandle_t batch;
static CUfileIOParams_t entries[COUNT];
static CUfileIOEvents_t events[COUNT];

/* Each entry is for one piece, at the same place in the file and the buffer. Some stand alone. */
static void start(CUfileOpcode_t opcode)
{
    sample = sample_create(SIZE);
    memory = memory_create(PLAIN, SIZE);
    CUfileHandle_t handle = register_file(sample.fd);
    for (off_t i = 0; i < COUNT; i++) {
        entries[i] = (CUfileIOParams_t){.mode = CUFILE_BATCH,
                                        .u.batch = {memory.data, i * PIECE, i * PIECE, PIECE},
                                        .fh = handle,
                                        .opcode = opcode,
                                        .cookie = &events[i]};
        if (i % 16 > 10) {
            entries[i].u.batch.devPtr_base = memory.data + (i * PIECE);
            entries[i].u.batch.devPtr_offset = 0;
        }
    }
    assert_cufile(cuFileBatchIOSetUp(&batch, COUNT));
}

static void finish(void)
{
    cuFileBatchIODestroy(batch);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

/* Puts each event where its cookie points, and returns how many came. */
static unsigned collect(unsigned least, unsigned most, struct timespec *timeout)
{
    CUfileIOEvents_t got[COUNT];
    assert_cufile(cuFileBatchIOGetStatus(batch, least, &most, got, timeout));
    for (unsigned i = 0; i < most; i++) {
        *(CUfileIOEvents_t *)got[i].cookie = got[i];
    }
    return most;
}

static void assert_event(size_t index, CUfileStatus_t status, ssize_t result)
{
    assert_int_equal(events[index].status, status);
    assert_int_equal(events[index].ret, result);
}

static void each_entry_gives_one_event_and_frees_its_place(void **state)
{
    (void)state;
    start(CUFILE_READ);
    for (int round = 0; round < 3; round++) {
        memset(events, 0, sizeof events);
        assert_cufile(cuFileBatchIOSubmit(batch, 40, entries, 0));
        assert_gives(cuFileBatchIOSubmit(batch, 25, entries, 0), CU_FILE_BATCH_FULL);
        assert_int_equal(collect(10, 10, NULL), 10);
        assert_cufile(cuFileBatchIOSubmit(batch, COUNT - 40, entries + 40, 0));
        assert_int_equal(collect(COUNT, COUNT, NULL), COUNT - 10);
        assert_int_equal(collect(1, COUNT, NULL), 0);
        for (size_t i = 0; i < COUNT; i++) {
            assert_event(i, CUFILE_COMPLETE, PIECE);
        }
    }
    assert_memory_holds(&memory, sample.bytes);
    finish();
}

static void destroying_a_batch_finishes_its_writes(void **state)
{
    (void)state;
    start(CUFILE_WRITE);
    char *expected = memory_snapshot(&memory);
    assert_cufile(cuFileBatchIOSubmit(batch, COUNT, entries, 0));
    cuFileHandleDeregister(entries[0].fh);
    cuFileBatchIODestroy(batch);
    batch = NULL;
    assert_file_holds(&sample, expected, SIZE);
    free(expected);
    finish();
}

static bool destroy_batch(void *unused)
{
    cuFileBatchIODestroy(batch);
    return unused == NULL;
}

static void a_bad_entry_fails_alone(void **state)
{
    (void)state;
    start(CUFILE_READ);
    entries[0].fh = NULL;
    memset(&entries[1].opcode, 7, sizeof entries[1].opcode);
    memset(&entries[2].mode, 0, sizeof entries[2].mode);
    entries[3].u.batch.file_offset = SIZE - 5;
    assert_cufile(cuFileBatchIOSubmit(batch, 5, entries, 0));
    assert_int_equal(collect(5, COUNT, NULL), 5);
    assert_event(0, CUFILE_INVALID, -CU_FILE_HANDLE_NOT_REGISTERED);
    assert_event(1, CUFILE_INVALID, -CU_FILE_INVALID_VALUE);
    assert_event(2, CUFILE_INVALID, -CU_FILE_INVALID_VALUE);
    assert_event(3, CUFILE_COMPLETE, 5);
    assert_event(4, CUFILE_COMPLETE, PIECE);
    entries[7].u.batch.devPtr_offset = SIZE - 5;
    assert_cufile(cuFileBatchIOSubmit(batch, 3, &entries[6], 0));
    assert_int_equal(collect(3, COUNT, NULL), 3);
    assert_event(6, CUFILE_COMPLETE, PIECE);
    assert_event(7, CUFILE_INVALID, -CU_FILE_CUDA_POINTER_RANGE_ERROR);
    assert_event(8, CUFILE_COMPLETE, PIECE);
    fault_fail(CALL_BUFFERED_IO, 0, 1, EIO);
    assert_cufile(cuFileBatchIOSubmit(batch, 1, &entries[5], 0));
    assert_int_equal(collect(1, 1, NULL), 1);
    assert_event(5, CUFILE_FAILED, -EIO);

    CUfileBatchHandle_t other;
    assert_gives(cuFileBatchIOSetUp(&other, 0), CU_FILE_INVALID_VALUE);
    assert_gives(cuFileBatchIOSetUp(&other, 129), CU_FILE_INVALID_VALUE);
    assert_gives(cuFileBatchIOSubmit(batch, 1, entries, 1), CU_FILE_INVALID_VALUE);
    assert_gives(cuFileBatchIOGetStatus(batch, 2, &(unsigned){1}, events, NULL),
                 CU_FILE_INVALID_VALUE);
    finish();
}

static void a_wait_times_out_and_a_cancelled_batch_can_be_used_again(void **state)
{
    (void)state;
    start(CUFILE_READ);
    char *before = memory_snapshot(&memory);
    stream_hold(NULL);
    assert_cufile(cuFileBatchIOSubmit(batch, COUNT, entries, 0));
    uint64_t started = hr_now();
    assert_int_equal(collect(1, COUNT, &(struct timespec){.tv_nsec = 20 * HR_MILLISECOND}), 0);
    assert_true(hr_now() - started >= 20 * HR_MILLISECOND);
    assert_in_child(destroy_batch, NULL);
    assert_cufile(cuFileBatchIOCancel(batch));
    stream_release();
    assert_int_equal(collect(0, 1, NULL), 1);
    assert_event(0, CUFILE_CANCELED, 0);
    assert_memory_holds(&memory, before);

    for (int round = 0; round < 20; round++) {
        assert_cufile(cuFileBatchIOSubmit(batch, COUNT, entries, 0));
        assert_cufile(cuFileBatchIOCancel(batch));
    }
    assert_cufile(cuFileBatchIOSubmit(batch, COUNT, entries, 0));
    assert_int_equal(collect(COUNT, COUNT, NULL), COUNT);
    assert_memory_holds(&memory, sample.bytes);
    free(before);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRONT_TEST(each_entry_gives_one_event_and_frees_its_place),
        FRONT_TEST(destroying_a_batch_finishes_its_writes),
        FRONT_TEST(a_bad_entry_fails_alone),
        FRONT_TEST(a_wait_times_out_and_a_cancelled_batch_can_be_used_again),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
