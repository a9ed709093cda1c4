/* What the counters add to a request: one count, on one thread and on all cores at once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/resources.h"
#include "observe/counters.h"

#define COUNTS 2000000
#define REPEATS 5
#define MAX_THREADS 64

struct trial {
    pthread_t thread;
    bool reads_clock;
    double nanoseconds;
};

/* A request that wants no report reads the clock for the counters alone. */
static void *count_many(void *argument)
{
    struct trial *trial = argument;
    uint64_t start = hr_now();
    for (uint64_t i = 0; i < COUNTS; i++) {
        uint64_t elapsed = trial->reads_clock ? hr_now() - start : i;
        hr_count_success(0, false, HR_ROUTE_BUFFERED, 4096 + (i % 65536), elapsed);
    }
    trial->nanoseconds = (double)(hr_now() - start) / COUNTS;
    return NULL;
}

static double mean_cost(unsigned threads, bool reads_clock)
{
    struct trial trials[MAX_THREADS];
    for (unsigned i = 0; i < threads; i++) {
        trials[i].reads_clock = reads_clock;
        if (pthread_create(&trials[i].thread, NULL, count_many, &trials[i]) != 0) {
            fputs("cannot start a thread\n", stderr);
            exit(EXIT_FAILURE);
        }
    }
    double sum = 0;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(trials[i].thread, NULL);
        sum += trials[i].nanoseconds;
    }
    return sum / threads;
}

static int compare_doubles(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median_cost(unsigned threads, bool reads_clock)
{
    double costs[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        costs[i] = mean_cost(threads, reads_clock);
    }
    qsort(costs, REPEATS, sizeof costs[0], compare_doubles);
    return costs[REPEATS / 2];
}

int main(void)
{
    unsigned widths[] = {1, (unsigned)hr_min(hr_usable_cores(), MAX_THREADS)};
    puts("| Threads | ns a request | With a reading of the clock |\n| --- | --- | --- |");
    for (size_t i = 0; i < HR_COUNT_OF(widths); i++) {
        printf("| %u | %.1f | %.1f |\n", widths[i], median_cost(widths[i], false),
               median_cost(widths[i], true));
    }
    hr_stats *stats;
    uint64_t expected = (uint64_t)2 * REPEATS * COUNTS * (widths[0] + widths[1]);
    bool is_exact =
        hr_stats_read(0, &stats) == 0 && hr_stats_row_at(stats, 0)->operations == expected;
    hr_stats_free(stats);
    if (!is_exact) {
        fputs("counts were lost\n", stderr);
    }
    return is_exact ? EXIT_SUCCESS : EXIT_FAILURE;
}
