/* The ways in which `headrace stats` prints a process's counters. */
#ifndef HEADRACE_STATS_FORMATS_H
#define HEADRACE_STATS_FORMATS_H

#include <headrace/stats.h>

struct sample {
    int pid;
    const hr_stats *stats;
    const hr_stats *earlier; /* the previous sample of a watch, or NULL */
    double interval;         /* the seconds since then */
};

void print_stats_text(const struct sample *sample);
void print_stats_json(const struct sample *sample);
void print_stats_prometheus(const struct sample *sample);

#endif
