#include "stats_formats.h"

#include <inttypes.h>

#include "json_output.h"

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

static json_object *histogram_to_json(const uint64_t counts[HR_HISTOGRAM_BUCKETS])
{
    json_object *buckets = new_array();
    for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
        if (counts[i] > 0) {
            json_object *pair = append(buckets, new_array());
            append(pair, new_count((uint64_t)1 << i));
            append(pair, new_count(counts[i]));
        }
    }
    return buckets;
}

static json_object *rate_to_json(uint64_t nbytes, double seconds)
{
    return new_number("%.0f", seconds > 0 ? (double)nbytes / seconds : 0);
}

static void put_totals(json_object *json, const hr_stats_row *row)
{
    put(json, "operations", new_count(row->operations));
    put(json, "errors", new_count(row->errors));
    put(json, "nbytes", new_count(row->nbytes));
}

void print_stats_json(const struct sample *sample)
{
    hr_stats_row total = {0};
    json_object *json = new_object();
    put(json, "pid", new_number("%d", sample->pid));
    json_object *rows = put(json, "rows", new_array());
    const hr_stats_row *row;
    for (size_t index = 0; (row = hr_stats_row_at(sample->stats, index)) != NULL; index++) {
        json_object *entry = append(rows, new_object());
        put(entry, "device", new_string(format_device(row->device).chars));
        put(entry, "direction", new_string(direction_of(row)));
        put(entry, "route", new_string(route_of(row).chars));
        put_totals(entry, row);
        put(entry, "seconds", new_number("%.9f", seconds_of(row)));
        put(entry, "bytes_per_second", rate_to_json(row->nbytes, seconds_of(row)));
        if (sample->earlier != NULL) {
            put(entry, "bytes_per_second_now",
                rate_to_json(bytes_since(sample->earlier, row), sample->interval));
        }
        put(entry, "size_histogram", histogram_to_json(row->sizes));
        put(entry, "latency_histogram", histogram_to_json(row->latencies));
        total.operations += row->operations;
        total.errors += row->errors;
        total.nbytes += row->nbytes;
    }
    put_totals(json, &total);
    print_json(json, "\n");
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
