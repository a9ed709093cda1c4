/*
 * Exact portions go straight to the result. The others go to a temporary builder, a window at a
 * time, from which a sieve moves the rows that match.
 */
#include "dataset/decoding.h"

#include <math.h>

#include "base/thread.h"
#include "dataset/filling.h"
#include "headrace/remote.h"

/* Of decode_memory. */
#define WINDOW_SHARE (5.0 / 16)
#define LEAST_WINDOW_SIZE (256.0 * HR_KIB)

/* Sifting so many more bytes costs less than the pipeline's wait for one more sieve. */
#define SHORT_RUN_SIZE (4.0 * HR_MIB)

/* Beyond these, sizes are more likely damage, and memory is taken only as rows prove to be there.
 */
#define CREDIBLE_SIZE (64.0 * HR_MIB)
#define CREDIBLE_RATIO 256

/* The decode_memory of a second try, once a GPU has run out. */
#define FRUGAL_MEMORY (32 * HR_MIB)

struct decoding {
    struct hr_dataset *dataset;
    struct hr_call *call;
    struct hr_portion *portions;
    size_t count;
    struct hr_builder *result;
    struct hr_builder *window;
    struct hr_pipeline *pipeline;

    struct hr_cost cost;
    double sifted_size;  /* of the portions that are not exact */
    double largest_size; /* among those */
    uint64_t exact_rows;
    uint64_t unsifted_rows; /* the others, until their sieve counts them */
    uint64_t sifted_rows;
    uint64_t matches;
    uint64_t window_rows; /* the most so far */
};

static size_t end_of_run(const struct decoding *decoding, size_t first)
{
    size_t end = first + 1;
    while (end < decoding->count &&
           decoding->portions[end].is_exact == decoding->portions[first].is_exact) {
        end++;
    }
    return end;
}

static void sift_short_runs(const struct decoding *decoding)
{
    struct hr_portion *portions = decoding->portions;
    for (size_t first = end_of_run(decoding, 0), end; first < decoding->count; first = end) {
        end = end_of_run(decoding, first);
        double size = 0;
        for (size_t i = first; i < end; i++) {
            size += portions[i].all.decoded * (double)portions[i].rows.count;
        }
        for (size_t i = first; i < end && end < decoding->count && size < SHORT_RUN_SIZE; i++) {
            portions[i].is_exact = false;
        }
    }
}

static void measure(struct decoding *decoding)
{
    for (size_t i = 0; i < decoding->count; i++) {
        const struct hr_portion *portion = &decoding->portions[i];
        struct hr_cost cost = hr_portion_cost(portion);
        decoding->cost.stored += cost.stored;
        decoding->cost.scratch += cost.scratch;
        decoding->cost.decoded += cost.decoded;
        if (portion->is_exact) {
            decoding->exact_rows += portion->rows.count;
        } else {
            decoding->unsifted_rows += portion->rows.count;
            decoding->sifted_size += cost.decoded;
            decoding->largest_size =
                cost.decoded > decoding->largest_size ? cost.decoded : decoding->largest_size;
        }
    }
}

static bool is_credible(const struct decoding *decoding)
{
    return decoding->cost.decoded <= CREDIBLE_SIZE + (CREDIBLE_RATIO * decoding->cost.stored);
}

static void count_matches(void *argument, uint64_t rows, uint64_t matches)
{
    struct decoding *decoding = argument;
    decoding->unsifted_rows -= rows;
    decoding->sifted_rows += rows;
    decoding->matches += matches;
    /* A little too much costs less than moving the whole result at its end. */
    double share = 1.03 * (double)decoding->matches / (double)decoding->sifted_rows;
    uint64_t rest = hr_whole_size(share * (double)decoding->unsifted_rows);
    if (is_credible(decoding)) {
        hr_builder_expect_rows(decoding->result, decoding->exact_rows + decoding->matches +
                                                     hr_min(rest, decoding->unsifted_rows));
    }
}

static struct hr_window_limits window_limits(const struct decoding *decoding)
{
    double size = (double)decoding->call->settings.decode_memory * WINDOW_SHARE;
    size = size > LEAST_WINDOW_SIZE ? size : LEAST_WINDOW_SIZE;
    return (struct hr_window_limits){size, decoding->dataset->files.format->cuts_groups ? size
                                                                                        : INFINITY};
}

static int add_window(struct decoding *decoding, const struct hr_array *window)
{
    struct hr_dataset *dataset = decoding->dataset;
    struct hr_filling filling = {dataset, decoding->window, dataset->columns.list.count,
                                 window->items, window->count};
    struct hr_sieve sieve = {dataset->filter,  decoding->window, 0,
                             decoding->result, count_matches,    decoding};
    for (size_t i = 0; i < filling.count; i++) {
        sieve.rows += filling.portions[i].rows.count;
    }
    if (sieve.rows > decoding->window_rows && is_credible(decoding)) {
        decoding->window_rows = sieve.rows;
        hr_builder_expect_rows(decoding->window, sieve.rows);
    }
    int rc = hr_filling_add(&filling, decoding->call, decoding->pipeline, &dataset->files.blamed);
    return rc < 0 ? rc : hr_pipeline_add_sieve(decoding->pipeline, &sieve);
}

static int add_sifted(struct decoding *decoding, size_t first, size_t end)
{
    struct hr_portion_cursor cursor = {decoding->portions + first, decoding->portions + end, 0};
    struct hr_array window = {0};
    int rc = 0;
    while (rc == 0 && cursor.at < cursor.end) {
        rc = hr_take_window(&cursor, window_limits(decoding), &window);
        rc = rc < 0 ? rc : add_window(decoding, &window);
    }
    free(window.items);
    return rc;
}

static struct hr_filling exact_filling(const struct decoding *decoding, size_t first, size_t end)
{
    return (struct hr_filling){decoding->dataset, decoding->result,
                               decoding->dataset->columns.result_count, decoding->portions + first,
                               end - first};
}

static int add_runs(struct decoding *decoding)
{
    int rc = 0;
    for (size_t first = 0, end; rc == 0 && first < decoding->count; first = end) {
        end = end_of_run(decoding, first);
        struct hr_filling filling = exact_filling(decoding, first, end);
        rc = filling.portions->is_exact
                 ? hr_filling_add(&filling, decoding->call, decoding->pipeline,
                                  &decoding->dataset->files.blamed)
                 : add_sifted(decoding, first, end);
    }
    return rc;
}

static int make_builders(struct decoding *decoding, uint64_t most_items)
{
    const struct hr_dataset *dataset = decoding->dataset;
    bool sifts = decoding->unsifted_rows > 0;
    int rc = hr_builder_new(dataset->device, &dataset->columns.result, !dataset->is_scan,
                            &decoding->result);
    if (rc == 0 && sifts) {
        rc = hr_builder_new(dataset->device, &dataset->columns.all, true, &decoding->window);
    }
    if (rc < 0) {
        return rc;
    }
    hr_builder_limit(decoding->result, most_items);
    if (sifts) {
        hr_builder_limit(decoding->window, most_items);
    }
    if (is_credible(decoding)) {
        hr_builder_expect_rows(decoding->result, decoding->exact_rows);
    }
    if (is_credible(decoding) && !sifts) {
        struct hr_filling filling = exact_filling(decoding, 0, decoding->count);
        hr_filling_foretell(&filling);
    }
    return 0;
}

/* A quarter more than the largest window, since the temporary builder grows in steps. */
static uint64_t spared_size(const struct decoding *decoding)
{
    struct hr_window_limits limits = window_limits(decoding);
    uint64_t size = hr_min(hr_whole_size(decoding->sifted_size), hr_whole_size(limits.usual));
    size = hr_max(size, hr_min(hr_whole_size(decoding->largest_size), hr_whole_size(limits.most)));
    return hr_min(size + (size / 4), decoding->call->settings.decode_memory / 2);
}

static int run_pipeline(struct decoding *decoding)
{
    char path[256];
    hr_redact(decoding->portions->file->data.origin->name, path, sizeof path);
    struct hr_pipeline_job job = {
        decoding->dataset->device,
        hr_whole_size(decoding->cost.stored),
        hr_whole_size(decoding->cost.scratch),
        spared_size(decoding),
        path,
        decoding->window == NULL && is_credible(decoding) ? decoding->result : NULL};
    int rc = hr_pipeline_begin(decoding->call, &job, &decoding->pipeline);
    rc = rc < 0 ? rc : add_runs(decoding);
    return hr_pipeline_finish(decoding->pipeline, rc, &decoding->dataset->files.blamed);
}

int hr_dataset_empty_table(const struct hr_dataset *dataset, int device, hr_table **table)
{
    struct hr_builder *builder = NULL;
    int rc = hr_builder_new(device, &dataset->columns.result, false, &builder);
    rc = rc < 0 ? rc : hr_builder_finish(builder, 0, table);
    hr_builder_free(builder);
    return rc;
}

static int decode(struct decoding decoding, uint64_t most_items, hr_table **table)
{
    int rc = make_builders(&decoding, most_items);
    rc = rc < 0 ? rc : run_pipeline(&decoding);
    hr_builder_free(decoding.window);
    if (rc == 0) {
        rc = hr_builder_finish(decoding.result, decoding.exact_rows + decoding.matches, table);
    }
    hr_builder_free(decoding.result);
    return rc;
}

/* Scratch memory is taken first, and on a nearly full GPU may leave too little for the table. */
static int decode_within_room(const struct decoding *decoding, uint64_t most_items,
                              hr_table **table)
{
    struct hr_settings *settings = &decoding->call->settings;
    int rc = decode(*decoding, most_items, table);
    if (rc == -ENOMEM && hr_last_error()->kind == HR_ERROR_GPU &&
        settings->decode_memory > FRUGAL_MEMORY) {
        settings->decode_memory = FRUGAL_MEMORY;
        decoding->dataset->files.blamed = NULL;
        rc = decode(*decoding, most_items, table);
    }
    return rc;
}

int hr_decode_portions(struct hr_dataset *dataset, const struct hr_array *portions,
                       uint64_t most_items, struct hr_call *call, hr_table **table)
{
    if (portions->count == 0) {
        return hr_dataset_empty_table(dataset, dataset->device, table);
    }
    struct decoding decoding = {
        .dataset = dataset, .call = call, .portions = portions->items, .count = portions->count};
    sift_short_runs(&decoding);
    measure(&decoding);
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, dataset->device >= 0);
    int rc = decode_within_room(&decoding, most_items, table);
    hr_exit_guard_remove(&guard);
    return rc;
}
