/*
 * A program built with the first release's headers, which runs with today's library and with one
 * whose structs have grown. Each struct ends where a page without access begins. It uses none of
 * support/, which is built with today's headers.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "interface/0.1.0/headrace/chunks.h"
#include "interface/0.1.0/headrace/csv.h"
#include "interface/0.1.0/headrace/explain.h"
#include "interface/0.1.0/headrace/ranges.h"
#include "interface/0.1.0/headrace/remote.h"
#include "interface/0.1.0/headrace/tensors.h"

#define TEXT "a,b\n1,2\n3,4\n"
#define TEXT_SIZE (sizeof TEXT - 1)

/* How much longer the structs of newer headers are. It is more than either library knows. */
#define NEWER 256

#define assert_ok(call) assert_string_equal((call) == 0 ? "" : hr_last_error()->message, "")

static char path[64];
static char checkpoint_path[96];
static hr_file *file;

/* How many zeros follow each struct and count in its size: 0 or NEWER. */
static size_t surplus;

/* Copies an array of structs to just below a guard page. The memory lasts until exit. */
static void *guard(const void *structs, size_t size, size_t count)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t stride = size + surplus;
    size_t room = ((stride * count / page) + 1) * page;
    char *pages =
        mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED && mprotect(pages + room, page, PROT_NONE) == 0);
    char *first = pages + room - (stride * count);
    for (size_t i = 0; i < count; i++) {
        memcpy(first + (i * stride), (const char *)structs + (i * size), size);
        memcpy(first + (i * stride), &stride, sizeof stride);
    }
    return first;
}

#define GUARDED(type, ...) ((type *)guard(&(type)__VA_ARGS__, sizeof(type), 1))

/* A call refuses the last of `count` structs if it is too small, or sets a member from the future.
 */
#define assert_checks(call, structs, count)                                                        \
    do {                                                                                           \
        char *last = (char *)(structs) + (((count) - 1) * (structs)->size);                        \
        spoil(last, 1);                                                                            \
        assert_refused(call, surplus > 0 ? "from newer headers" : "_INIT");                        \
        spoil(last, -1);                                                                           \
    } while (0)

static void spoil(char *sized, int change)
{
    size_t *size = (size_t *)(void *)sized;
    if (surplus > 0) {
        sized[*size - 1] += change;
    } else {
        *size -= (size_t)change;
    }
}

static void assert_refused(int rc, const char *words)
{
    assert_int_equal(rc, -EINVAL);
    assert_non_null(strstr(hr_last_error()->message, words));
}

/* It also clears the count, for the next call to fill. */
static void assert_reported(hr_report *report, uint64_t nbytes)
{
    static const char zeros[NEWER];
    assert_int_equal(report->size, sizeof *report + surplus);
    assert_int_equal(report->nbytes, nbytes);
    assert_true(report->reason_count > 0 && report->reasons[0][0] != '\0');
    assert_int_equal(memcmp(report + 1, zeros, surplus), 0);
    report->nbytes = 0;
}

static void note_outcome(void *told, int status, uint64_t nbytes)
{
    *(uint64_t *)told = status == 0 ? nbytes : 0;
}

static void options_and_reports(void **state)
{
    (void)state;
    hr_options *options = GUARDED(hr_options, HR_OPTIONS_INIT);
    hr_report *report = GUARDED(hr_report, HR_REPORT_INIT);
    char buffer[TEXT_SIZE];
    assert_checks(hr_read(file, buffer, TEXT_SIZE, 0, options, report), options, 1);
    assert_ok(hr_read(file, buffer, TEXT_SIZE, 0, options, report));
    assert_memory_equal(buffer, TEXT, TEXT_SIZE);
    assert_reported(report, TEXT_SIZE);

    uint64_t told = 0;
    options->user_data = &told;
    options->on_outcome = note_outcome;
    hr_request *request;
    assert_ok(hr_submit_write(file, TEXT, 5, 0, options, &request));
    assert_ok(hr_request_wait(request, HR_FOREVER, report));
    hr_request_free(request);
    assert_reported(report, 5);
    assert_int_equal(told, 5);

    hr_chunks *chunks;
    hr_buffer *chunk;
    assert_ok(hr_chunks_open(file, 7, HR_DEVICE_HOST, 0, HR_TO_THE_END, NULL, &chunks));
    assert_ok(hr_chunks_next(chunks, NULL, HR_FOREVER, &chunk, report));
    assert_reported(report, 7);
    hr_buffer_free(chunk);
    hr_chunks_close(chunks);

    report->size = sizeof *report - 1;
    assert_refused(hr_read(file, buffer, 1, 0, NULL, report), "HR_REPORT_INIT");
    options->size = SIZE_MAX;
    assert_refused(hr_read(file, buffer, 1, 0, options, NULL), "HR_OPTIONS_INIT");
}

static void explanations(void **state)
{
    (void)state;
    hr_explanation *plan = GUARDED(hr_explanation, HR_EXPLANATION_INIT);
    assert_ok(hr_explain(file, NULL, 100, 2, HR_DEVICE_HOST, NULL, plan));
    assert_int_equal(plan->size, sizeof *plan + surplus);
    assert_int_equal(plan->nbytes, TEXT_SIZE - 2);
    assert_true(plan->reason_count > 0);
    plan->size = sizeof *plan - 1;
    assert_refused(hr_explain(file, NULL, 1, 0, HR_DEVICE_HOST, NULL, plan), "_INIT");
}

static void ranges(void **state)
{
    (void)state;
    int64_t counts[2] = {0};
    hr_ranges *list = GUARDED(hr_ranges, HR_RANGES_INIT);
    list->count = 2;
    list->offsets = (int64_t[]){4, TEXT_SIZE - 2};
    list->uniform_size = 3;
    list->counts = counts;
    char buffer[6];
    assert_checks(hr_read_ranges(file, buffer, sizeof buffer, list, NULL, NULL), list, 1);
    assert_ok(hr_read_ranges(file, buffer, sizeof buffer, list, NULL, NULL));
    assert_memory_equal(buffer, "1,24\n", 5);
    assert_true(counts[0] == 3 && counts[1] == 2);
}

static void file_lists(void **state)
{
    (void)state;
    const char *paths[] = {path, "missing", path};
    hr_file_list *files = GUARDED(hr_file_list, HR_FILE_LIST_INIT);
    files->count = 3;
    files->paths = paths;
    char buffer[2 * TEXT_SIZE];
    assert_checks(hr_read_files(files, buffer, sizeof buffer, NULL, NULL), files, 1);
    assert_int_equal(hr_read_files(files, buffer, sizeof buffer, NULL, NULL), -ENOENT);
    assert_int_equal(files->failed, 1);
    files->skip_missing = true;
    assert_ok(hr_read_files(files, buffer, sizeof buffer, NULL, NULL));
    assert_memory_equal(buffer, TEXT TEXT, sizeof buffer);
    assert_true(files->failed == 3 && files->size == sizeof *files + surplus);
}

static void replicas(void **state)
{
    (void)state;
    hr_replica places[] = {HR_REPLICA_INIT, HR_REPLICA_INIT};
    places[0].path = path;
    places[1].memory = TEXT;
    places[1].memory_size = TEXT_SIZE;
    hr_replica *array = guard(places, sizeof *places, 2);
    hr_file *both;
    assert_checks(hr_open_replicas(array, 2, NULL, &both), array, 2);
    assert_ok(hr_open_replicas(array, 2, GUARDED(hr_options, HR_OPTIONS_INIT), &both));
    hr_report *report = GUARDED(hr_report, HR_REPORT_INIT);
    char buffer[TEXT_SIZE];
    assert_ok(hr_read(both, buffer, TEXT_SIZE, 0, NULL, report));
    assert_memory_equal(buffer, TEXT, TEXT_SIZE);
    assert_int_equal(report->replica_count, 2);
    assert_ok(hr_close(both));
}

static void csv_options(void **state)
{
    (void)state;
    hr_csv_options *csv = GUARDED(hr_csv_options, HR_CSV_OPTIONS_INIT);
    csv->end = 8;
    hr_table *table;
    assert_checks(hr_read_csv(file, HR_DEVICE_HOST, csv, NULL, &table, NULL), csv, 1);
    hr_report *report = GUARDED(hr_report, HR_REPORT_INIT);
    assert_ok(hr_read_csv(file, HR_DEVICE_HOST, csv, NULL, &table, report));
    assert_true(hr_table_row_count(table) == 1 && report->nbytes > 0);
    hr_table_free(table);

    hr_csv_scan *scan;
    assert_ok(hr_csv_open(file, HR_DEVICE_HOST, csv, NULL, &scan));
    assert_ok(hr_csv_next(scan, GUARDED(hr_options, HR_OPTIONS_INIT), &table, report));
    assert_int_equal(hr_table_row_count(table), 1);
    hr_table_free(table);
    hr_csv_close(scan);
}

static hr_checkpoint *save_and_open(void)
{
    hr_tensor tensors[] = {HR_TENSOR_INIT, HR_TENSOR_INIT};
    const int64_t shape[] = {4};
    for (size_t i = 0; i < 2; i++) {
        tensors[i].name = i == 0 ? "first" : "second";
        tensors[i].rank = 1;
        tensors[i].shape = shape;
        tensors[i].nbytes = 4;
        tensors[i].data = &TEXT[4 * i];
    }
    hr_tensor *array = guard(tensors, sizeof *tensors, 2);
    hr_contents *contents = GUARDED(hr_contents, HR_CONTENTS_INIT);
    contents->tensors = array;
    contents->count = 2;
    contents->flags = HR_NO_SYNC;
    assert_checks(hr_save(checkpoint_path, contents, NULL, NULL), contents, 1);
    assert_checks(hr_submit_save(checkpoint_path, contents, NULL, NULL), array, 2);
    hr_report *report = GUARDED(hr_report, HR_REPORT_INIT);
    assert_ok(hr_save(checkpoint_path, contents, NULL, report));
    assert_reported(report, 8);
    hr_checkpoint *checkpoint;
    assert_ok(hr_checkpoint_open(checkpoint_path, HR_FORMAT_SAFETENSORS, &checkpoint));
    return checkpoint;
}

static void tensors_and_their_reads(void **state)
{
    (void)state;
    hr_checkpoint *checkpoint = save_and_open();
    char buffer[8];
    hr_tensor_read reads[] = {HR_TENSOR_READ_INIT, HR_TENSOR_READ_INIT};
    for (size_t i = 0; i < 2; i++) {
        reads[i].index = i;
        reads[i].buffer = &buffer[4 * i];
        reads[i].capacity = 4;
    }
    hr_tensor_read *array = guard(reads, sizeof *reads, 2);
    assert_checks(hr_read_tensors(checkpoint, array, 2, NULL, NULL), array, 2);
    hr_request *request;
    hr_report *report = GUARDED(hr_report, HR_REPORT_INIT);
    assert_ok(hr_submit_read_tensors(checkpoint, array, 2, NULL, &request));
    assert_ok(hr_request_wait(request, HR_FOREVER, report));
    hr_request_free(request);
    assert_memory_equal(buffer, TEXT, sizeof buffer);
    assert_reported(report, 8);
    hr_checkpoint_close(checkpoint);
}

/* An assignment copies the size that the library wrote, but only the members that we know. */
static void copies_of_a_checkpoints_tensors_can_be_saved(void **state)
{
    (void)state;
    hr_checkpoint *checkpoint = save_and_open();
    hr_tensor copies[2];
    for (size_t i = 0; i < 2; i++) {
        copies[i] = *hr_checkpoint_tensor(checkpoint, i);
        copies[i].data = TEXT;
    }
    hr_contents contents = HR_CONTENTS_INIT;
    contents.tensors = copies;
    contents.count = 2;
    contents.flags = HR_NO_SYNC;
    assert_ok(hr_save(checkpoint_path, &contents, NULL, NULL));
    hr_checkpoint_close(checkpoint);
}

static bool have_no_keys(void *unused, hr_credentials *credentials)
{
    (void)unused;
    snprintf(credentials->failure, sizeof credentials->failure, "the library's are %s",
             credentials->size > sizeof *credentials ? "larger" : "the same");
    return false;
}

/* Its size also shows that the grown library has grown. */
static void credentials(void **state)
{
    (void)state;
    int unheard = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    assert_true(unheard >= 0 && bind(unheard, (struct sockaddr *)&address, length) == 0 &&
                getsockname(unheard, (struct sockaddr *)&address, &length) == 0);
    char endpoint[32];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d", ntohs(address.sin_port));
    hr_remote *remote;
    assert_ok(hr_remote_new(NULL, &remote));
    assert_ok(hr_remote_set(remote, "endpoint", endpoint));
    assert_ok(hr_remote_set(remote, "region", "us-east-1"));
    assert_ok(hr_remote_set_credentials(remote, have_no_keys, NULL, NULL));
    hr_options *options = GUARDED(hr_options, HR_OPTIONS_INIT);
    options->remote = remote;
    hr_file *object;
    assert_true(hr_open_with("s3://bucket/key", "r", options, &object) < 0);
    bool has_grown = strstr(program_invocation_short_name, "grown") != NULL;
    assert_non_null(strstr(hr_last_error()->message, has_grown ? "are larger" : "library's are"));
    hr_remote_free(remote);
    close(unheard);
}

static int create_file(void **state)
{
    (void)state;
    snprintf(path, sizeof path, "released-%d", getpid());
    snprintf(checkpoint_path, sizeof checkpoint_path, "%s.safetensors", path);
    int rc = hr_open(path, "w+", &file);
    return rc < 0 ? rc : hr_write(file, TEXT, TEXT_SIZE, 0, NULL, NULL);
}

static int remove_files(void **state)
{
    (void)state;
    unlink(path);
    unlink(checkpoint_path);
    return hr_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_and_reports),
        cmocka_unit_test(explanations),
        cmocka_unit_test(ranges),
        cmocka_unit_test(file_lists),
        cmocka_unit_test(replicas),
        cmocka_unit_test(csv_options),
        cmocka_unit_test(tensors_and_their_reads),
        cmocka_unit_test(copies_of_a_checkpoints_tensors_can_be_saved),
        cmocka_unit_test(credentials),
    };
    int failures = cmocka_run_group_tests_name("released", tests, create_file, remove_files);
    surplus = NEWER;
    return failures + cmocka_run_group_tests_name("newer", tests, create_file, remove_files);
}
