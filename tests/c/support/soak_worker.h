/* One thread of the soak test: random transfers, each checked against a model of its file. */
#ifndef TESTS_SUPPORT_SOAK_WORKER_H
#define TESTS_SUPPORT_SOAK_WORKER_H

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "headrace/ranges.h"
#include "support/gpu.h"

#define MAX_RANGES 96
#define MAX_GAP 64
#define GUARD ((size_t)4096)
/* What a buffer needs beyond its ranges: two guards, a shift of up to one more, and the gaps. */
#define MARGIN ((3 * GUARD) + (MAX_RANGES * MAX_GAP))
#define NOISE_STARTS HR_MIB

enum tally {
    READS,
    WRITES,
    RANGE_READS,
    RANGE_WRITES,
    SUBMITS,
    ORDERED_SUBMITS,
    CANCELLATIONS_ASKED,
    CANCELLATIONS,
    CLOSES,
    VERIFIED_BYTES,
    DIRECT_BYTES,
    TALLY_COUNT
};

struct soak {
    /*
     * Each worker writes a part that abuts the next. It has one handle, as Linux does not keep
     * direct and buffered writes coherent across two.
     */
    struct sample shared;
    struct sample constant; /* only read, so any worker may replace its handle */
    pthread_mutex_t constant_lock;
    struct memory noise; /* pinned; fills every buffer, from a random start */
    pthread_barrier_t barrier;
    uint64_t round_end;
    _Atomic uint64_t tallies[TALLY_COUNT];
};

struct worker {
    struct soak *soak;
    struct sample own; /* as large as its part of the shared file */
    uint64_t shared_start;
    uint64_t random;
    struct memory memory[PLAIN + 1]; /* by kind */
    struct memory download;
    CUstream stream;
    pthread_t thread;
};

struct transfer {
    struct sample *sample;
    bool is_write;
    size_t count; /* one range is a plain read or write */
    int64_t offsets[MAX_RANGES];
    int64_t sizes[MAX_RANGES];
    int64_t places[MAX_RANGES]; /* in the buffer; they ascend */
    size_t nbytes;
    size_t span; /* of the buffer, with its guards */
    const struct memory *memory;
    const char *filling; /* what the buffer held before */
};

static inline bool one_in(struct worker *worker, uint64_t cases)
{
    return random_below(&worker->random, cases) == 0;
}

static inline void tally(struct worker *worker, enum tally kind, uint64_t amount)
{
    /* Relaxed, so that it hides no race from the thread sanitizer. */
    atomic_fetch_add_explicit(&worker->soak->tallies[kind], amount, memory_order_relaxed);
}

/* Each range has a cell of the worker's part to itself, so that none overlap. */
static inline void choose_ranges(struct worker *worker, struct transfer *transfer)
{
    uint64_t *random = &worker->random;
    size_t count = one_in(worker, 3) ? 2 + random_below(random, MAX_RANGES - 1) : 1;
    size_t extent = worker->own.size >> (random_below(random, 2) * random_below(random, 10));
    size_t cell = extent / count;
    size_t start = random_size(random, worker->own.size - extent) +
                   (transfer->sample == &worker->soak->shared ? worker->shared_start : 0);
    size_t first_cell = random_below(random, count);
    size_t gap_limit = one_in(worker, 2) ? MAX_GAP : 0;
    size_t place = GUARD + random_size(random, GUARD);
    transfer->count = count;
    for (size_t i = 0; i < count; i++) {
        size_t size = one_in(worker, 8) ? cell : random_size(random, cell);
        transfer->offsets[i] =
            start + (((first_cell + i) % count) * cell) + random_size(random, cell - size);
        transfer->sizes[i] = size;
        transfer->places[i] = place;
        transfer->nbytes += size;
        place += size + random_below(random, gap_limit);
    }
    transfer->span = place + GUARD;
}

static inline void queue_copy(struct worker *worker, void *to, const void *from, size_t size)
{
    assert_cuda(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, worker->stream));
}

/* Nobody waits for a GPU's filling, so the library has to. */
static inline void choose_and_fill_buffer(struct worker *worker, struct transfer *transfer)
{
    transfer->memory = &worker->memory[hr_min(random_below(&worker->random, 4), PLAIN)];
    transfer->filling = worker->soak->noise.data + random_below(&worker->random, NOISE_STARTS);
    if (transfer->memory->kind == PLAIN) {
        queue_copy(worker, transfer->memory->data, transfer->filling, transfer->span);
    } else {
        memcpy(transfer->memory->data, transfer->filling, transfer->span);
    }
}

static inline void queue_download(struct worker *worker, const struct transfer *transfer)
{
    if (!transfer->is_write && transfer->memory->kind == PLAIN) {
        queue_copy(worker, worker->download.data, transfer->memory->data, transfer->span);
    }
}

static inline hr_override *choose_settings(struct worker *worker)
{
    hr_override *override;
    assert_ok(hr_override_new(NULL, &override));
    assert_ok(hr_override_set(override, "cache", one_in(worker, 2) ? "bypass" : "keep"));
    assert_ok(hr_override_set(override, "threads", one_in(worker, 4) ? "3" : "auto"));
    assert_ok(hr_override_set(override, "task_size", one_in(worker, 4) ? "128KiB" : "auto"));
    assert_ok(hr_override_set(override, "io_uring", one_in(worker, 4) ? "off" : "auto"));
    return override;
}

/* Submits it if there is a `request`, and otherwise waits. */
static inline int call_library(const struct transfer *transfer, hr_file *file,
                               const hr_options *options, hr_request **request, hr_report *report)
{
    char *data = transfer->memory->data;
    size_t size = transfer->span;
    if (transfer->count == 1) {
        uint64_t offset = transfer->offsets[0];
        data += transfer->places[0];
        size = transfer->nbytes;
        if (request != NULL) {
            return transfer->is_write ? hr_submit_write(file, data, size, offset, options, request)
                                      : hr_submit_read(file, data, size, offset, options, request);
        }
        return transfer->is_write ? hr_write(file, data, size, offset, options, report)
                                  : hr_read(file, data, size, offset, options, report);
    }
    hr_ranges ranges = HR_RANGES_INIT;
    ranges.count = transfer->count;
    ranges.offsets = transfer->offsets;
    ranges.sizes = transfer->sizes;
    ranges.buffer_offsets = transfer->places;
    if (request != NULL) {
        return transfer->is_write
                   ? hr_submit_write_ranges(file, data, size, &ranges, options, request)
                   : hr_submit_read_ranges(file, data, size, &ranges, options, request);
    }
    return transfer->is_write ? hr_write_ranges(file, data, size, &ranges, options, report)
                              : hr_read_ranges(file, data, size, &ranges, options, report);
}

static inline void lock_if_constant(struct soak *soak, const struct sample *sample,
                                    int (*lock_or_unlock)(pthread_mutex_t *))
{
    if (sample == &soak->constant) {
        lock_or_unlock(&soak->constant_lock);
    }
}

static inline void reopen(struct sample *sample)
{
    assert_ok(hr_close(sample->file));
    assert_ok(hr_open(sample->path, "r+", &sample->file));
}

/* Closes its file or cancels it, now and then. Returns whether it was cancelled. */
static inline bool disturb(struct worker *worker, struct sample *sample, hr_request *request)
{
    if (sample != &worker->soak->shared && one_in(worker, 3)) {
        lock_if_constant(worker->soak, sample, pthread_mutex_lock);
        tally(worker, CLOSES, !hr_request_done(request));
        reopen(sample);
        lock_if_constant(worker->soak, sample, pthread_mutex_unlock);
    }
    if (!one_in(worker, 3)) {
        return false;
    }
    double patience = 1e-6 * (double)random_size(&worker->random, 5000);
    int rc = hr_request_wait(request, patience, NULL);
    assert_ok(rc == HR_PENDING ? 0 : rc);
    tally(worker, CANCELLATIONS_ASKED, 1);
    return hr_request_cancel(request);
}

/* Returns false if it was cancelled. */
static inline bool run_transfer(struct worker *worker, struct transfer *transfer)
{
    bool is_submitted = one_in(worker, 2);
    bool is_ordered = is_submitted && one_in(worker, 3);
    hr_override *override = choose_settings(worker);
    hr_options options = HR_OPTIONS_INIT;
    options.stream = worker->stream;
    options.flags = is_ordered ? HR_STREAM_ORDERED : 0;
    options.override = override;
    choose_and_fill_buffer(worker, transfer);

    lock_if_constant(worker->soak, transfer->sample, pthread_mutex_lock);
    hr_file *file = hr_file_retain(transfer->sample->file);
    lock_if_constant(worker->soak, transfer->sample, pthread_mutex_unlock);
    hr_request *request = NULL;
    hr_report report = HR_REPORT_INIT;
    assert_ok(call_library(transfer, file, &options, is_submitted ? &request : NULL, &report));
    assert_ok(hr_close(file));
    hr_override_free(override);

    if (is_ordered) {
        queue_download(worker, transfer);
    }
    bool is_cancelled = is_submitted && disturb(worker, transfer->sample, request);
    if (is_cancelled) {
        assert_int_equal(hr_request_wait(request, HR_FOREVER, NULL), -ECANCELED);
    } else if (is_submitted) {
        assert_ok(hr_request_wait(request, HR_FOREVER, &report));
    }
    hr_request_free(request);
    if (!is_ordered) {
        queue_download(worker, transfer);
    }
    assert_cuda(cuStreamSynchronize(worker->stream));
    assert_int_equal(report.nbytes, is_cancelled ? 0 : transfer->nbytes);

    tally(worker, (transfer->count > 1 ? RANGE_READS : READS) + transfer->is_write, 1);
    tally(worker, is_ordered ? ORDERED_SUBMITS : SUBMITS, is_submitted);
    tally(worker, CANCELLATIONS, is_cancelled);
    tally(worker, DIRECT_BYTES, report.routes[HR_ROUTE_ODIRECT]);
    return !is_cancelled;
}

static inline void compare(const struct transfer *transfer, const char *what, const char *actual,
                           const char *expected, size_t size)
{
    if (memcmp(actual, expected, size) != 0) {
        size_t at = 0;
        while (at < size && actual[at] == expected[at]) {
            at++;
        }
        fail_msg("%s differs at byte %zu of %zu; %zu ranges from offset %zu, memory of kind %d",
                 what, at, size, transfer->count, (size_t)transfer->offsets[0],
                 transfer->memory->kind);
    }
}

/* Returns false if it was cancelled, which leaves only the guards and gaps to check. */
static inline bool read_and_verify(struct worker *worker, struct transfer *transfer)
{
    transfer->is_write = false;
    bool is_whole = run_transfer(worker, transfer);
    const char *seen =
        (transfer->memory->kind == PLAIN ? &worker->download : transfer->memory)->data;
    size_t end = 0;
    for (size_t i = 0; i < transfer->count; i++) {
        size_t place = transfer->places[i];
        compare(transfer, "a guard", seen + end, transfer->filling + end, place - end);
        if (is_whole) {
            compare(transfer, "a range", seen + place,
                    transfer->sample->bytes + transfer->offsets[i], transfer->sizes[i]);
        }
        end = place + transfer->sizes[i];
    }
    compare(transfer, "the last guard", seen + end, transfer->filling + end, transfer->span - end);
    tally(worker, VERIFIED_BYTES, is_whole ? transfer->nbytes : 0);
    return is_whole;
}

static inline void write_and_verify(struct worker *worker, struct transfer *transfer)
{
    transfer->is_write = true;
    /* A cancelled write leaves its ranges undefined, until they are written again. */
    while (!run_transfer(worker, transfer)) {
    }
    for (size_t i = 0; i < transfer->count; i++) {
        memcpy(transfer->sample->bytes + transfer->offsets[i],
               transfer->filling + transfer->places[i], transfer->sizes[i]);
    }
    while (!read_and_verify(worker, transfer)) {
    }
}

static inline void worker_step(struct worker *worker)
{
    struct soak *soak = worker->soak;
    struct sample *samples[] = {&soak->shared, &soak->shared, &worker->own, &worker->own,
                                &soak->constant};
    struct transfer transfer = {.sample =
                                    samples[random_below(&worker->random, HR_COUNT_OF(samples))]};
    choose_ranges(worker, &transfer);
    if (one_in(worker, 8)) {
        /* Only what is not cached is read with O_DIRECT. */
        posix_fadvise(transfer.sample->fd, transfer.offsets[0], transfer.span, POSIX_FADV_DONTNEED);
    }
    if (transfer.sample != &soak->constant && one_in(worker, 2)) {
        write_and_verify(worker, &transfer);
    } else {
        read_and_verify(worker, &transfer);
    }
}

#endif
