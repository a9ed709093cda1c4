/*
 * Sorts a file of 128-byte records by their first 64 bits, with a GPU whose memory is capped far
 * below the file's size. While one batch is sorted, the next is read and the last is written.
 */
#include "sort.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <headrace/ranges.h>

/* Four batches, the sort's scratch memory, and a margin for CUB's own and for rounding. */
#define MEMORY_PER_RECORD ((4 * sizeof(struct record)) + 48)

struct sorter {
    hr_buffer *memory;
    struct record *inputs[2];
    struct record *outputs[2];
    uint64_t *first_keys;
    void *scratch;
    size_t scratch_size;
    uint32_t batch;
    cudaStream_t stream;
    bool is_baseline;
};

static void allocate(struct sorter *sorter, uint64_t records, uint64_t cap)
{
    size_t keys_size = divide_up(records, BLOCK_RECORDS) * sizeof *sorter->first_keys;
    uint64_t batch = smaller((cap - smaller(cap, keys_size)) / MEMORY_PER_RECORD, INT32_MAX);
    sorter->batch = (uint32_t)(batch - (batch % BLOCK_RECORDS));
    if (!can_merge(records, sorter->batch)) {
        die("the cap is too small to sort this file in two passes");
    }
    must_cuda(sort_scratch_size(sorter->batch, &sorter->scratch_size));
    size_t batch_size = sorter->batch * sizeof(struct record);
    size_t scratch_room = divide_up(sorter->scratch_size, sizeof(uint64_t)) * sizeof(uint64_t);
    must(hr_buffer_alloc(0, (4 * batch_size) + scratch_room + keys_size, &sorter->memory));
    char *next = hr_buffer_data(sorter->memory);
    for (int i = 0; i < 2; i++, next += 2 * batch_size) {
        sorter->inputs[i] = (struct record *)next;
        sorter->outputs[i] = (struct record *)(next + batch_size);
    }
    sorter->scratch = next;
    sorter->first_keys = (uint64_t *)(next + scratch_room);
}

static void queue_sort(const struct sorter *sorter, const struct step *step, size_t slot,
                       bool is_first_pass)
{
    uint64_t *keys = is_first_pass ? sorter->first_keys + (step->position / BLOCK_RECORDS) : NULL;
    must_cuda(sort_records(sorter->inputs[slot], sorter->outputs[slot], step->count, keys,
                           sorter->scratch, sorter->scratch_size, sorter->stream));
}

static void finish(hr_request **request)
{
    if (*request != NULL) {
        must(hr_request_wait(*request, HR_FOREVER, NULL));
        hr_request_free(*request);
        *request = NULL;
    }
}

static void run_with_headrace(const struct sorter *sorter, struct pass pass, int from_fd, int to_fd,
                              bool is_first_pass)
{
    hr_file *from;
    hr_file *to;
    must(hr_open_fd(from_fd, "r", &from));
    must(hr_open_fd(to_fd, "r+", &to));
    /* Each transfer starts after the sorts that are queued by then, so none is waited for here. */
    hr_options options = HR_OPTIONS_INIT;
    options.stream = sorter->stream;
    hr_request *reads[2] = {NULL};
    hr_request *writes[2] = {NULL};
    for (size_t i = 0; i < pass.count + 2; i++) {
        size_t slot = i % 2;
        finish(&reads[slot]);
        finish(&writes[slot]);
        if (i >= 2) {
            const struct step *step = &pass.steps[i - 2];
            queue_sort(sorter, step, slot, is_first_pass);
            must(hr_submit_write(to, sorter->outputs[slot] + step->dropped,
                                 step->kept * sizeof(struct record),
                                 step->position * sizeof(struct record), &options, &writes[slot]));
        }
        if (i < pass.count) {
            const struct step *step = &pass.steps[i];
            hr_ranges ranges = HR_RANGES_INIT;
            ranges.count = step->range_count;
            ranges.offsets = step->offsets;
            ranges.sizes = step->sizes;
            must(hr_submit_read_ranges(from, sorter->inputs[slot],
                                       step->count * sizeof(struct record), &ranges, &options,
                                       &reads[slot]));
        }
    }
    finish(&writes[0]);
    finish(&writes[1]);
    must(hr_close(from));
    must(hr_close(to));
}

static void run_the_usual_way(const struct sorter *sorter, struct pass pass, int from, int to,
                              bool is_first_pass)
{
    for (const struct step *step = pass.steps; step < pass.steps + pass.count; step++) {
        char *next = (char *)sorter->inputs[0];
        for (size_t i = 0; i < step->range_count; next += step->sizes[i++]) {
            read_the_usual_way(from, next, (size_t)step->sizes[i], (uint64_t)step->offsets[i]);
        }
        queue_sort(sorter, step, 0, is_first_pass);
        write_the_usual_way(to, sorter->outputs[0] + step->dropped,
                            step->kept * sizeof(struct record),
                            step->position * sizeof(struct record));
    }
}

static void run(const struct sorter *sorter, struct pass pass, int from, int to, bool is_first_pass)
{
    (sorter->is_baseline ? run_the_usual_way : run_with_headrace)(sorter, pass, from, to,
                                                                  is_first_pass);
    free_pass(pass);
    watch_gpu_memory();
}

static int open_file(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC, 0666);
    if (fd < 0) {
        die("cannot open %s: %s", path, strerror(errno));
    }
    return fd;
}

int main(int argc, char **argv)
{
    struct sorter sorter = {.is_baseline = argc == 5 && strcmp(argv[4], "--baseline") == 0};
    if (argc != 4 + sorter.is_baseline) {
        die("usage: %s INPUT NEW_OUTPUT GPU_MEMORY_CAP [--baseline]", argv[0]);
    }
    uint64_t cap;
    must(hr_parse_size(argv[3], &cap));
    int input = open_file(argv[1], O_RDONLY);
    off_t size = lseek(input, 0, SEEK_END);
    if (size < 0 || size % sizeof(struct record) != 0) {
        die("%s is not a whole number of records of %zu bytes", argv[1], sizeof(struct record));
    }
    uint64_t records = (uint64_t)size / sizeof(struct record);
    sorter.stream = start_gpu();

    double start = seconds_now();
    allocate(&sorter, records, cap);
    char runs_path[PATH_MAX];
    snprintf(runs_path, sizeof runs_path, "%s.runs", argv[2]);
    int output = open_file(argv[2], O_RDWR | O_CREAT | O_EXCL);
    int runs = open_file(runs_path, O_RDWR | O_CREAT | O_EXCL);
    unlink(runs_path);

    run(&sorter, plan_runs(records, sorter.batch), input, runs, true);
    size_t blocks = divide_up(records, BLOCK_RECORDS);
    uint64_t *first_keys = must_have(calloc(blocks + 1, sizeof *first_keys));
    must(hr_copy(first_keys, sorter.first_keys, blocks * sizeof *first_keys));
    run(&sorter, plan_merge(records, sorter.batch, first_keys), runs, output, false);
    if (fsync(output) < 0) {
        die("cannot sync %s: %s", argv[2], strerror(errno));
    }
    double seconds = seconds_now() - start;

    close(runs);
    free(first_keys);
    hr_buffer_free(sorter.memory);
    verify(argv[1], argv[2]);
    printf("verified %" PRIu64 " records\n%jd bytes in %.6f s, with %zu bytes of GPU memory\n",
           records, (intmax_t)size, seconds, watch_gpu_memory());
    return 0;
}
