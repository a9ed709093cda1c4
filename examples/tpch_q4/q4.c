/*
 * TPC-H query 4, streamed through a GPU whose memory is capped below the size of the data.
 *
 * It counts one quarter's orders that had a late item, by priority. One pass over lineitem sets a
 * bit for each such order, and one over orders counts them.
 */
#include "q4.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* TPC-H uses 8 of every 32 order keys. */
#define KEYS_PER_ORDER 4

#define GPU_PAGE ((uint64_t)2 << 20)

static void consume_items(const struct query *query, const void *const columns[COLUMNS],
                          const int32_t *offsets, uint64_t rows)
{
    (void)offsets;
    must_cuda(mark_late_orders(query, columns[0], columns[1], columns[2], rows));
}

static void consume_orders(const struct query *query, const void *const columns[COLUMNS],
                           const int32_t *offsets, uint64_t rows)
{
    must_cuda(count_late_orders(query, columns[0], columns[1], columns[2], offsets, rows));
}

static const struct relation lineitem = {"lineitem",
                                         {{"l_orderkey", 8, 0, "int64"},
                                          {"l_commitdate", 4, 11, "date32"},
                                          {"l_receiptdate", 4, 12, "date32"}},
                                         consume_items};

static const struct relation orders = {"orders",
                                       {{"o_orderkey", 8, 0, "int64"},
                                        {"o_orderdate", 4, 4, "date32"},
                                        {"o_orderpriority", PRIORITY_LENGTH, 5, "string"}},
                                       consume_orders};

/* Returns the bytes that it has read. */
static uint64_t run_query(const struct form *form, struct plan plan, cudaStream_t stream,
                          struct answer *answer)
{
    struct query query = {.key_limit = KEYS_PER_ORDER * (form->most_rows(&plan, &orders) + 8),
                          .stream = stream};
    size_t size = sizeof *answer + (((query.key_limit / 32) + 1) * sizeof *query.late);
    if (plan.memory < 2 * size) {
        die("the cap must be at least %zu bytes for this data", 2 * size);
    }
    plan.memory -= size;
    /* The state and the batches each take whole pages. A tiny cap cannot allow for that. */
    if (plan.memory >= 8 * GPU_PAGE) {
        plan.memory = ((plan.memory / GPU_PAGE) - 1) * GPU_PAGE;
    }
    hr_buffer *state;
    must(hr_buffer_alloc(0, size, &state));
    query.answer = hr_buffer_data(state);
    query.late = (unsigned *)(query.answer + 1);
    must_cuda(cudaMemsetAsync(query.answer, 0, size, stream));

    uint64_t bytes = form->stream(&plan, &lineitem, &query);
    bytes += form->stream(&plan, &orders, &query);

    must(hr_copy(answer, query.answer, sizeof *answer));
    hr_buffer_free(state);
    if (answer->has_stray_key) {
        die("an order key is outside TPC-H's range for this many orders");
    }
    return bytes;
}

static const struct form *find_form(const char *name)
{
    if (strcmp(name, "parquet") == 0) {
        return &parquet_form;
    }
    if (strcmp(name, "tbl") == 0) {
        return &text_form;
    }
    return strcmp(name, "npy") == 0 ? &binary_form : NULL;
}

int main(int argc, char **argv)
{
    struct plan plan = {.is_baseline =
                            argc > 4 && strcmp(argv[argc > 5 ? 5 : 4], "--baseline") == 0};
    argc -= plan.is_baseline;
    const struct form *form = argc == 4 || argc == 5 ? find_form(argv[2]) : NULL;
    if (form == NULL) {
        die("usage: %s FOLDER parquet|tbl|npy GPU_MEMORY_CAP [REPEATS] [--baseline]", argv[0]);
    }
    plan.folder = argv[1];
    must(hr_parse_size(argv[3], &plan.memory));

    cudaStream_t stream = start_gpu();
    long repeats = argc > 4 ? strtol(argv[4], NULL, 10) : 1;
    do {
        static struct answer answer;
        double start = seconds_now();
        uint64_t bytes = run_query(form, plan, stream, &answer);
        double seconds = seconds_now() - start;
        for (int group = 0; group < GROUPS; group++) {
            if (answer.counts[group] > 0) {
                printf("%s|%llu\n", answer.priorities[group], answer.counts[group]);
            }
        }
        printf("%" PRIu64 " bytes in %.6f s, with %zu bytes of GPU memory\n", bytes, seconds,
               watch_gpu_memory());
    } while (--repeats > 0);
    return 0;
}
