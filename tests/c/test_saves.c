/* What a save leaves behind when each of its steps fails, and the snapshot. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "headrace/lease.h"
#include "support/faults.h"
#include "support/model.h"

/* Each tensor is a shard of its own, if there are shards. */
static struct model *small_model(uint64_t *random, bool is_sharded)
{
    struct model *model = model_create(random, 2, 100000, PLAIN);
    model->contents.max_shard_size = is_sharded;
    return model;
}

static void nothing_is_renamed_before_it_is_durable_or_deleted_before_the_rename_is(void **state)
{
    (void)state;
    static const struct {
        bool is_sharded;
        bool has_tmpfile;
        uint64_t flags;
        const char *first;
        const char *second;
    } cases[] = {
        {false, true, 0, "lsrS", "lsrS"},          {false, false, 0, "srS", "srS"},
        {false, true, HR_NO_SYNC, "lr", "lr"},     {true, true, 0, "SlslslsSrSu", "lslslsSrSuuu"},
        {true, false, 0, "SsssSrSu", "sssSrSuuu"},
    };
    uint64_t random = test_seed();
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        struct place place = place_create();
        struct model *model = small_model(&random, cases[i].is_sharded);
        model->contents.flags = cases[i].flags;
        fault_fail(CALL_TMPFILE_OPEN, 0, cases[i].has_tmpfile ? 0 : ALWAYS, EOPNOTSUPP);
        fault_journal();
        assert_ok(hr_save(place.path, &model->contents, NULL, NULL));
        assert_string_equal(fault_journal(), cases[i].first);
        assert_ok(hr_submit_save(place.path, &model->contents, NULL, NULL));
        hr_release_snapshot();
        assert_string_equal(fault_journal(), cases[i].second);
        model_load(model, place.path, PAGEABLE);
        model_free(model);
        place_destroy(&place);
    }
}

/* Fails each such call of a save in turn, until the save has no more of them. */
static void fail_each(enum call call, bool is_sharded, uint64_t *random)
{
    struct place place = place_create();
    struct model *old = small_model(random, is_sharded);
    struct model *new = small_model(random, is_sharded);
    assert_ok(hr_save(place.path, &old->contents, NULL, NULL));
    const char *folder = is_sharded ? place.path : place.folder;
    int entries = count_entries(folder);
    int descriptors = count_entries("/proc/self/fd");
    for (int skip = 0;; skip++) {
        fault_fail(call, skip, 1, ENOSPC);
        int rc = hr_save(place.path, &new->contents, NULL, NULL);
        int hits = fault_hits(call);
        fault_fail(call, 0, 0, 0);
        if (hits == 0 || strstr(hr_last_error()->message, "has been replaced") != NULL) {
            assert_int_equal(rc, hits == 0 ? 0 : -ENOSPC);
            break;
        }
        /* An old index that cannot be read only leaves its shards behind. */
        if (rc == 0 && call == CALL_BUFFERED_IO && is_sharded) {
            break;
        }
        assert_error(rc, ENOSPC, place.path);
        assert_int_equal(count_entries(folder), entries);
        assert_int_equal(count_entries("/proc/self/fd"), descriptors);
        model_load(old, place.path, PAGEABLE);
    }
    model_load(new, place.path, PAGEABLE);
    model_free(old);
    model_free(new);
    place_destroy(&place);
}

static void a_full_disk_at_any_step_leaves_the_old_checkpoint_and_no_litter(void **state)
{
    (void)state;
    static const enum call calls[] = {CALL_FALLOCATE, CALL_BUFFERED_IO, CALL_LINK, CALL_FSYNC,
                                      CALL_RENAME};
    uint64_t random = test_seed();
    for (int round = 0; round < 4; round++) {
        fault_fail(CALL_TMPFILE_OPEN, 0, round < 2 ? 0 : ALWAYS, EOPNOTSUPP);
        for (size_t i = 0; i < HR_COUNT_OF(calls); i++) {
            fail_each(calls[i], round % 2, &random);
        }
    }
}

static void a_save_starts_again_in_order_if_a_write_is_refused(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int is_sharded = 0; is_sharded < 2; is_sharded++) {
        struct place place = place_create();
        struct model *model = small_model(&random, is_sharded);
        hr_report report = HR_REPORT_INIT;
        fault_fail(CALL_BUFFERED_IO, 0, 1, ESPIPE);
        assert_ok(hr_save(place.path, &model->contents, NULL, &report));
        assert_true(report_mentions(&report, "all in order"));
        assert_int_equal(report.nbytes, model->nbytes);
        model_load(model, place.path, PAGEABLE);
        model_free(model);
        place_destroy(&place);
    }
}

static void scribble_over(const struct model *model)
{
    for (size_t i = 0; i < model->contents.count; i++) {
        char *other = random_bytes(model->memory[i].size);
        memory_put(&model->memory[i], other);
        free(other);
    }
}

static void a_submitted_save_keeps_its_moment_pinned_or_not(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < 4; round++) {
        bool may_pin = round < 2;
        assert_ok(hr_configure("pin_limit", may_pin ? "auto" : "4KiB"));
        struct place place = place_create();
        struct model *model = model_create(&random, 14, HR_MIB, MEMORY_KIND_COUNT);
        model->contents.max_shard_size = round % 2 ? HR_MIB : 0;
        hr_request *request;
        hr_report report = HR_REPORT_INIT;
        assert_ok(hr_submit_save(place.path, &model->contents, NULL, &request));
        scribble_over(model);
        assert_ok(hr_request_wait(request, HR_FOREVER, &report));
        hr_request_free(request);
        assert_int_equal(report_mentions(&report, "could not be pinned"), !may_pin);
        assert_int_equal(report.staged_bytes, 0);
        assert_in_range(hr_snapshot_in_use(), model->nbytes,
                        model->nbytes + (32UL * getpagesize()));
        hr_release_snapshot();
        assert_int_equal(hr_snapshot_in_use(), 0);
        model_load(model, place.path, PAGEABLE);
        model_free(model);
        place_destroy(&place);
    }
}

static bool give_up(void *unused, uint64_t nbytes)
{
    (void)unused;
    (void)nbytes;
    return false;
}

static void a_save_follows_its_tensors_streams_and_can_be_given_up_meanwhile(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = small_model(&random, false);
    model->tensors[1].stream = stream_create(CU_STREAM_NON_BLOCKING);
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = give_up;
    int entries = count_entries(place.folder);
    stream_hold(model->tensors[1].stream);
    assert_error(hr_save(place.path, &model->contents, &options, NULL), ECANCELED, place.path);
    assert_error(hr_submit_save(place.path, &model->contents, &options, NULL), ECANCELED,
                 place.path);
    stream_release();
    assert_int_equal(count_entries(place.folder), entries);
    model_free(model);
    place_destroy(&place);
}

struct nested {
    const char *path;
    const hr_contents *contents;
    int rc;
};

static bool save_meanwhile(void *argument, uint64_t nbytes)
{
    (void)nbytes;
    struct nested *nested = argument;
    if (nested->rc == HR_PENDING) {
        nested->rc = hr_save(nested->path, nested->contents, NULL, NULL);
        stream_release();
    }
    return true;
}

static void check_nested_save(bool (*on_progress)(void *, uint64_t))
{
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = small_model(&random, false);
    struct model *other = model_create(&random, 1, 100, PAGEABLE);
    model->tensors[0].stream = stream_create(CU_STREAM_NON_BLOCKING);
    struct nested nested = {place.path, &other->contents, HR_PENDING};
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = on_progress;
    options.user_data = &nested;
    stream_hold(model->tensors[0].stream);
    assert_ok(hr_submit_save(place.path, &model->contents, &options, NULL));
    assert_int_equal(nested.rc, 0);
    hr_release_snapshot();
    model_load(other, place.path, PAGEABLE);
    model_free(model);
    model_free(other);
    place_destroy(&place);
}

static void a_save_from_on_progress_as_from_a_signal_handler_is_the_later_one(void **state)
{
    (void)state;
    check_nested_save(save_meanwhile);
}

static bool submit_and_wait_meanwhile(void *argument, uint64_t nbytes)
{
    (void)nbytes;
    struct nested *nested = argument;
    if (nested->rc == HR_PENDING) {
        hr_request *request;
        assert_ok(hr_submit_save(nested->path, nested->contents, NULL, &request));
        assert_int_equal(hr_request_wait(request, 30, NULL), 0);
        hr_request_free(request);
        nested->rc = 0;
        stream_release();
    }
    return true;
}

static void a_submit_from_on_progress_ends_without_the_save_that_it_interrupts(void **state)
{
    (void)state;
    check_nested_save(submit_and_wait_meanwhile);
}

static size_t count_tensors(const char *path)
{
    hr_checkpoint *checkpoint;
    assert_ok(hr_checkpoint_open(path, HR_FORMAT_SAFETENSORS, &checkpoint));
    size_t count = hr_checkpoint_tensor_count(checkpoint);
    hr_checkpoint_close(checkpoint);
    return count;
}

/* Returns whether it was killed. */
static bool save_until_step(const char *path, const struct model *model, int step)
{
    pid_t child = fork();
    if (child == 0) {
        fault_die_before_step(step);
        _exit(hr_save(path, &model->contents, NULL, NULL) == 0 ? 1 : 2);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status) == 0;
}

/* It is saved elsewhere and moved in, so that its shards count as another program's. */
static void put_checkpoint(const struct place *place, const struct model *model, const char *name)
{
    char path[128];
    snprintf(path, sizeof path, "%s/elsewhere/%s", place->folder, name);
    hr_contents contents = model->contents;
    contents.flags = HR_MAKE_FOLDERS | HR_NO_SYNC;
    assert_ok(hr_save(path, &contents, NULL, NULL));
    assert_ok(mkdir(place->path, 0700));
    char command[256];
    snprintf(command, sizeof command, "cd %s && mv elsewhere/* model", place->folder);
    assert_ok(system(command)); /* NOLINT(bugprone-command-processor): it is ours. */
}

static void
a_kill_at_any_step_leaves_a_whole_checkpoint_and_the_next_save_only_its_own(void **state)
{
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    SKIP_UNLESS(false, "a sanitizer's allocator can be left locked by a fork amid threads");
#endif
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json"};
    uint64_t random = test_seed();
    struct model *old = model_create(&random, 2, 1000, PAGEABLE);
    struct model *new = model_create(&random, 3, 1000, PAGEABLE);
    for (int round = 0; round < 8; round++) {
        bool was_sharded = round & 1;
        bool is_sharded = round & 2;
        fault_fail(CALL_TMPFILE_OPEN, 0, round & 4 ? ALWAYS : 0, EOPNOTSUPP);
        old->contents.max_shard_size = was_sharded;
        new->contents.max_shard_size = is_sharded;
        for (int step = 1, was_killed = true; was_killed; step++) {
            struct place place = place_create();
            char path[128];
            snprintf(path, sizeof path, "%s/%s", place.path, names[is_sharded]);
            int empty = count_entries(place.folder);
            put_checkpoint(&place, old, names[was_sharded]);
            was_killed = save_until_step(path, new, step);
            model_load(was_killed && count_tensors(place.path) == 2 ? old : new, place.path,
                       PAGEABLE);
            assert_ok(hr_save(path, &new->contents, NULL, NULL));
            model_load(new, place.path, PAGEABLE);
            assert_int_equal(count_entries(place.path), empty + (is_sharded ? 4 : 1));
            place_destroy(&place);
        }
    }
    model_free(old);
    model_free(new);
}

static void a_stalled_save_holds_up_only_those_to_its_own_target(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    struct place other = place_create();
    struct model *stalled = small_model(&random, false);
    struct model *later = model_create(&random, 1, 100, PAGEABLE);
    stalled->tensors[0].stream = stream_create(CU_STREAM_NON_BLOCKING);
    stalled->contents.flags = later->contents.flags = HR_NO_SNAPSHOT;
    stream_hold(stalled->tensors[0].stream);
    hr_request *requests[2];
    assert_ok(hr_submit_save(place.path, &stalled->contents, NULL, &requests[0]));
    assert_ok(hr_submit_save(place.path, &later->contents, NULL, &requests[1]));
    assert_ok(hr_save(other.path, &later->contents, NULL, NULL));
    assert_int_equal(hr_request_wait(requests[1], 0.02, NULL), HR_PENDING);
    stream_release();
    assert_ok(hr_request_wait(requests[1], HR_FOREVER, NULL));
    assert_ok(hr_request_wait(requests[0], 0, NULL));
    model_load(later, place.path, PAGEABLE);
    hr_request_free(requests[0]);
    hr_request_free(requests[1]);
    model_free(stalled);
    model_free(later);
    place_destroy(&place);
    place_destroy(&other);
}

static void of_raw_saves_that_may_not_replace_one_wins(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int has_links = 0; has_links < 2; has_links++) {
        fault_fail(CALL_TMPFILE_OPEN, 0, has_links ? 0 : ALWAYS, EOPNOTSUPP);
        fault_fail(CALL_LINK, 0, has_links ? 0 : ALWAYS, EPERM);
        struct place place = place_create();
        int entries = count_entries(place.folder);
        struct model *model = model_create(&random, 1, 100000, PLAIN);
        model->contents.format = HR_FORMAT_RAW;
        model->contents.metadata = NULL;
        model->contents.metadata_count = 0;
        model->contents.flags = HR_NO_REPLACE;
        assert_ok(hr_save(place.path, &model->contents, NULL, NULL));
        assert_error(hr_save(place.path, &model->contents, NULL, NULL), EEXIST, place.path);
        struct sample saved = {.fd = open(place.path, O_RDONLY)};
        assert_file_holds(&saved, model->bytes[0], model->nbytes);
        close(saved.fd);
        assert_int_equal(count_entries(place.folder), entries + 1);
        model_free(model);
        place_destroy(&place);
    }
}

static size_t count_leases(const char *path)
{
    size_t count = SIZE_MAX;
    assert_ok(hr_lease_count(path, &count));
    return count;
}

static void leases_are_counted_until_they_end(void **state)
{
    (void)state;
    struct place place = place_create();
    int entries = count_entries(place.folder);
    hr_lease *leases[2];
    assert_error(hr_lease_take("http://127.0.0.1/key", 0, &leases[0]), EROFS, "only s3://");
    assert_ok(hr_lease_take(place.path, 0, &leases[0]));
    assert_ok(hr_lease_take(place.path, HR_LEASE_FOR_READING, &leases[1]));
    assert_int_equal(count_leases(place.path), 2);
    hr_lease_release(leases[0]);
    assert_int_equal(count_leases(place.path), 1);
    assert_ok(hr_lease_check(leases[1]));
    hr_lease_release(leases[1]);
    assert_int_equal(count_entries(place.folder), entries);
    assert_ok(hr_lease_take(place.path, 0, &leases[0]));
    place_destroy(&place);
    assert_error(hr_lease_check(leases[0]), ESTALE, "lease is gone");
    hr_lease_release(leases[0]);
}

static void contents_that_are_not_what_they_say_are_refused(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct place place = place_create();
    struct model *model = small_model(&random, false);
    hr_contents *contents = &model->contents;
    hr_tensor *tensor = &model->tensors[1];
    const hr_tensor good = *tensor;
    tensor->nbytes++;
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "its shape and dtype need");
    *tensor = good;
    tensor->name = "t0";
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "'t0' is given twice");
    tensor->name = "\xFF";
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "not UTF-8");
    *tensor = good;
    tensor->flags = HR_FORTRAN_ORDER;
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "Fortran");
    contents->format = HR_FORMAT_NPY;
    assert_error(hr_save(place.path, contents, NULL, NULL), EINVAL, "one tensor");
    hr_contents one = {sizeof one, HR_FORMAT_NPY, tensor, 1, NULL, 0, 0, 0, NULL};
    tensor->dtype = HR_DTYPE_OTHER;
    tensor->descr = "'|S2'";
    assert_error(hr_save(place.path, &one, NULL, NULL), EINVAL, "do not match");
    tensor->descr = "'|S1', 'shape': ()";
    assert_error(hr_submit_save(place.path, &one, NULL, NULL), EINVAL, "once each");
    assert_int_equal(access(place.path, F_OK), -1);
    model_free(model);
    place_destroy(&place);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(nothing_is_renamed_before_it_is_durable_or_deleted_before_the_rename_is),
        TEST(a_full_disk_at_any_step_leaves_the_old_checkpoint_and_no_litter),
        TEST(a_save_starts_again_in_order_if_a_write_is_refused),
        TEST(a_submitted_save_keeps_its_moment_pinned_or_not),
        TEST(a_save_follows_its_tensors_streams_and_can_be_given_up_meanwhile),
        TEST(a_save_from_on_progress_as_from_a_signal_handler_is_the_later_one),
        TEST(a_submit_from_on_progress_ends_without_the_save_that_it_interrupts),
        TEST(a_kill_at_any_step_leaves_a_whole_checkpoint_and_the_next_save_only_its_own),
        TEST(a_stalled_save_holds_up_only_those_to_its_own_target),
        TEST(of_raw_saves_that_may_not_replace_one_wins),
        TEST(leases_are_counted_until_they_end),
        TEST(contents_that_are_not_what_they_say_are_refused),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
