#include "stats_formats.h"

#include <inttypes.h>

#include "cli.h"

#define BAR_WIDTH 30

/* Prometheus wants the same buckets every time: 512 B to 1 TiB, and 0.5 us to 18 minutes. */
#define FIRST_EXPORTED_BUCKET 9
#define LAST_EXPORTED_BUCKET 40

static const char *direction_of(const hr_stats_row *row)
{
    return row->is_write ? "write" : "read";
}

/* The process may run a later release, with routes that this one cannot name. */
static struct text route_of(const hr_stats_row *row)
{
    struct text text = {"none"};
    if (hr_route_name(row->route) != NULL) {
        snprintf(text.chars, sizeof text.chars, "%s", hr_route_name(row->route));
    } else if (row->route != HR_NO_ROUTE) {
        snprintf(text.chars, sizeof text.chars, "route_%d", row->route);
    }
    return text;
}

static double seconds_of(const hr_stats_row *row)
{
    return (double)row->nanoseconds / 1e9;
}

static double bytes_per_second(uint64_t nbytes, double seconds)
{
    return seconds > 0 ? (double)nbytes / seconds : 0;
}

static uint64_t bytes_since(const hr_stats *earlier, const hr_stats_row *now)
{
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(earlier, index)) != NULL; index++) {
        if (row->device == now->device && row->route == now->route &&
            row->is_write == now->is_write) {
            return now->nbytes - smaller(now->nbytes, row->nbytes);
        }
    }
    return now->nbytes;
}

static void print_bars(const char *title, const uint64_t counts[HR_HISTOGRAM_BUCKETS], bool is_time)
{
    uint64_t most = 1;
    for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
        most = counts[i] > most ? counts[i] : most;
    }
    for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
        if (counts[i] > 0) {
            uint64_t bound = (uint64_t)1 << i;
            struct text label = is_time ? format_duration((double)bound / 1e9) : format_size(bound);
            int width = 1 + (int)((double)counts[i] / (double)most * (BAR_WIDTH - 1));
            printf("  %-8s up to %9s %12" PRIu64 " %.*s\n", title, label.chars, counts[i], width,
                   "##############################");
            title = "";
        }
    }
}

static void print_table(const struct sample *sample)
{
    printf("%-8s %-5s %-17s %12s %7s %10s %8s%s\n", "device", "what", "route", "operations",
           "errors", "bytes", "GB/s", sample->earlier != NULL ? " GB/s now" : "");
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        printf("%-8s %-5s %-17s %12" PRIu64 " %7" PRIu64 " %10s %8.2f",
               format_device(row->device).chars, direction_of(row), route_of(row).chars,
               row->operations, row->errors, format_size(row->nbytes).chars,
               gigabytes_per(row->nbytes, seconds_of(row)));
        if (sample->earlier != NULL) {
            printf(" %8.2f", gigabytes_per(bytes_since(sample->earlier, row), sample->interval));
        }
        putchar('\n');
    }
}

void print_stats_text(const struct sample *sample)
{
    printf("process %d\n", sample->pid);
    print_table(sample);
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        if (row->operations > 0) {
            printf("\n%s %s %s\n", format_device(row->device).chars, direction_of(row),
                   route_of(row).chars);
            print_bars("size", row->sizes, false);
            print_bars("latency", row->latencies, true);
        }
    }
}

static void print_json_histogram(const char *name, const uint64_t counts[HR_HISTOGRAM_BUCKETS])
{
    const char *separator = "";
    printf(", \"%s\": [", name);
    for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
        if (counts[i] > 0) {
            printf("%s[%" PRIu64 ", %" PRIu64 "]", separator, (uint64_t)1 << i, counts[i]);
            separator = ", ";
        }
    }
    putchar(']');
}

void print_stats_json(const struct sample *sample)
{
    hr_stats_row total = {0};
    printf("{\"pid\": %d, \"rows\": [", sample->pid);
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        printf("%s{\"device\": \"%s\", \"direction\": \"%s\", \"route\": \"%s\", \"operations\": "
               "%" PRIu64 ", \"errors\": %" PRIu64 ", \"nbytes\": %" PRIu64
               ", \"seconds\": %.9f, \"bytes_per_second\": %.0f",
               index > 0 ? ", " : "", format_device(row->device).chars, direction_of(row),
               route_of(row).chars, row->operations, row->errors, row->nbytes, seconds_of(row),
               bytes_per_second(row->nbytes, seconds_of(row)));
        if (sample->earlier != NULL) {
            printf(", \"bytes_per_second_now\": %.0f",
                   bytes_per_second(bytes_since(sample->earlier, row), sample->interval));
        }
        print_json_histogram("size_histogram", row->sizes);
        print_json_histogram("latency_histogram", row->latencies);
        putchar('}');
        total.operations += row->operations;
        total.errors += row->errors;
        total.nbytes += row->nbytes;
    }
    printf("], \"operations\": %" PRIu64 ", \"errors\": %" PRIu64 ", \"nbytes\": %" PRIu64 "}\n",
           total.operations, total.errors, total.nbytes);
}

static struct text labels_of(int pid, const hr_stats_row *row)
{
    struct text text;
    snprintf(text.chars, sizeof text.chars,
             "pid=\"%d\",device=\"%.16s\",direction=\"%s\",route=\"%.32s\"", pid,
             format_device(row->device).chars, direction_of(row), route_of(row).chars);
    return text;
}

static void export_counter(const struct sample *sample, const char *name, const char *help,
                           size_t field)
{
    printf("# HELP headrace_%s %s\n# TYPE headrace_%s counter\n", name, help, name);
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        printf("headrace_%s{%s} %" PRIu64 "\n", name, labels_of(sample->pid, row).chars,
               *(const uint64_t *)((const char *)row + field));
    }
}

static void export_histogram(const struct sample *sample, const char *name, const char *help,
                             bool is_time)
{
    double unit = is_time ? 1e9 : 1;
    printf("# HELP headrace_%s %s\n# TYPE headrace_%s histogram\n", name, help, name);
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        struct text labels = labels_of(sample->pid, row);
        uint64_t count = 0;
        for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
            count += is_time ? row->latencies[i] : row->sizes[i];
            if (i >= FIRST_EXPORTED_BUCKET && i <= LAST_EXPORTED_BUCKET) {
                printf("headrace_%s_bucket{%s,le=\"%.15g\"} %" PRIu64 "\n", name, labels.chars,
                       (double)((uint64_t)1 << i) / unit, count);
            }
        }
        printf("headrace_%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels.chars, count);
        printf("headrace_%s_sum{%s} %.17g\n", name, labels.chars,
               (double)(is_time ? row->nanoseconds : row->nbytes) / unit);
        printf("headrace_%s_count{%s} %" PRIu64 "\n", name, labels.chars, count);
    }
}

void print_stats_prometheus(const struct sample *sample)
{
    export_counter(sample, "operations_total", "Transfers that succeeded.",
                   offsetof(hr_stats_row, operations));
    export_counter(sample, "errors_total", "Transfers that failed or were refused.",
                   offsetof(hr_stats_row, errors));
    export_counter(sample, "bytes_total", "Bytes of the transfers that succeeded.",
                   offsetof(hr_stats_row, nbytes));
    export_histogram(sample, "transfer_size_bytes", "The size of each transfer.", false);
    export_histogram(sample, "transfer_duration_seconds", "From each call to its completion.",
                     true);
}
