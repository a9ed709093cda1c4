/* headrace bench */
#include <unistd.h>

#include "ceilings.h"
#include "json_output.h"
#include "options.h"
#include "scratch.h"
#include "sweep.h"

static const char usage[] =
    "usage: headrace bench [OPTIONS]\n\n"
    "Measures the link to the GPU and the disk's raw O_DIRECT rate. Then it times reads of\n"
    "sizes from 4 KiB up, warm and cold, and a write with sync, and verifies their bytes.\n"
    "It needs room for two files of the largest size, and leaves nothing behind.\n\n"
    "  --dir FOLDER      where to put the files (.)\n"
    "  --device DEVICE   cuda, cuda:N or cpu\n"
    "  --max-size SIZE   the largest transfer (4GiB)\n"
    "  --repeats N       the fewest timings behind each median (5)\n"
    "  --set NAME=VALUE  a setting, such as threads=8\n"
    "  --json            print the results as JSON\n";

#define MIN_SIZE (4 * KIB)
#define SIZE_STEP 4
#define MAX_REPEATS 1000

/* For JSON, then for the table. */
static const char *const workload_names[][2] = {
    [WARM_READ] = {"warm", "warm read"},
    [COLD_READ] = {"cold", "cold read"},
    [COLD_BYPASS_READ] = {"cold_bypass", "cold read, bypass"},
    [WRITE_AND_SYNC] = {"write_sync", "write and sync"},
};

struct row {
    enum workload workload;
    struct measurement measurement;
};

struct bench {
    const char *device_text;
    uint64_t max_size;
    bool json;

    int device;
    struct rig rig;
    double to_gpu;
    double from_gpu;
    double raw_read;
    double raw_write;
    struct row rows[3 * 32]; /* three workloads of fewer than 32 sizes, and the write */
    size_t row_count;
};

static enum status parse_repeats(const char *name, const char *value, void *place)
{
    uint64_t repeats;
    if (hr_parse_size(value, &repeats) < 0 || repeats < 1 || repeats > MAX_REPEATS) {
        complain("%s must be a number from 1 to %d", name, MAX_REPEATS);
        return BAD_USAGE;
    }
    *(unsigned *)place = (unsigned)repeats;
    return SUCCESS;
}

static enum status parse_arguments(int argc, char **argv, struct bench *bench)
{
    const struct command_option options[] = {
        {"--dir", parse_text, (void *)&bench->rig.folder},
        {"--device", parse_text, (void *)&bench->device_text},
        {"--max-size", parse_size, &bench->max_size},
        {"--repeats", parse_repeats, &bench->rig.repeats},
        {"--set", parse_setting, NULL},
        {"--json", NULL, &bench->json},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    if (status == SUCCESS && optind < argc) {
        complain("bench takes no file, but was given '%s'; --dir names the folder",
                 shown_path(argv[optind]));
        return BAD_USAGE;
    }
    if (status == SUCCESS && bench->max_size < MIN_SIZE) {
        complain("--max-size must be at least 4KiB");
        return BAD_USAGE;
    }
    return status;
}

static double ceiling_for(const struct bench *bench, enum workload workload)
{
    if (workload == WARM_READ) {
        return bench->to_gpu;
    }
    return workload == WRITE_AND_SYNC ? bench->raw_write : bench->raw_read;
}

static void print_ceiling(const char *name, double rate, const char *otherwise)
{
    if (rate > 0) {
        printf("  %-28s%7.2f GB/s\n", name, rate);
    } else {
        printf("  %-28s%s\n", name, otherwise);
    }
}

static void print_heading(const struct bench *bench)
{
    printf("%s (%s), files in %s\n\nceilings\n", format_device(bench->device).chars,
           describe_device(bench->device).chars, bench->rig.folder);
    print_ceiling("link, to the GPU", bench->to_gpu, "no GPU in use");
    print_ceiling("link, from the GPU", bench->from_gpu, "no GPU in use");
    print_ceiling("raw O_DIRECT read", bench->raw_read, "not supported here");
    print_ceiling("raw O_DIRECT write and sync", bench->raw_write, "not supported here");
    printf("\n%-18s%10s%9s%12s%10s%12s  %s\n", "workload", "size", "GB/s", "latency", "GB/CPU-s",
           "of ceiling", "route");
}

static void print_row(const struct bench *bench, const struct row *row)
{
    const struct measurement *measured = &row->measurement;
    double rate = gigabytes_per(measured->size, measured->median_seconds);
    printf("%-18s%10s%9.2f%12s%10.2f", workload_names[row->workload][1],
           format_size(measured->size).chars, rate, format_duration(measured->median_seconds).chars,
           measured->gb_per_cpu_second);
    double ceiling = ceiling_for(bench, row->workload);
    if (ceiling > 0) {
        printf("%12.2f ", rate / ceiling);
    } else {
        printf("%12s ", "-");
    }
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        if (measured->routes[route] > 0) {
            printf(" %s", hr_route_name(route));
        }
    }
    putchar('\n');
    fflush(stdout);
}

static json_object *ceiling_to_json(double rate)
{
    return rate > 0 ? new_number("%.3f", rate) : NULL;
}

static void print_as_json(const struct bench *bench)
{
    json_object *json = new_object();
    put(json, "device", new_string(format_device(bench->device).chars));
    put(json, "device_name", new_string(describe_device(bench->device).chars));
    put(json, "dir", new_string(bench->rig.folder));
    json_object *ceilings = put(json, "ceilings", new_object());
    put(ceilings, "link_to_gpu", ceiling_to_json(bench->to_gpu));
    put(ceilings, "link_from_gpu", ceiling_to_json(bench->from_gpu));
    put(ceilings, "odirect_read", ceiling_to_json(bench->raw_read));
    put(ceilings, "odirect_write_sync", ceiling_to_json(bench->raw_write));
    json_object *results = put(json, "results", new_array());
    for (size_t i = 0; i < bench->row_count; i++) {
        const struct measurement *measured = &bench->rows[i].measurement;
        double rate = gigabytes_per(measured->size, measured->median_seconds);
        json_object *result = append(results, new_object());
        put(result, "workload", new_string(workload_names[bench->rows[i].workload][0]));
        put(result, "nbytes", new_count(measured->size));
        put(result, "seconds", new_number("%.9f", measured->median_seconds));
        put(result, "gb_per_second", new_number("%.6f", rate));
        put(result, "gb_per_cpu_second", new_number("%.6f", measured->gb_per_cpu_second));
        put_routes(result, measured->routes);
    }
    print_json(json, "\n");
}

static enum status measure_ceilings(struct bench *bench)
{
    enum status status = SUCCESS;
    if (bench->device >= 0) {
        status = measure_link(bench->rig.memory, bench->max_size, &bench->to_gpu, &bench->from_gpu);
    }
    if (status == SUCCESS) {
        status = measure_raw_read(bench->rig.fd, bench->max_size, &bench->raw_read);
    }
    if (status == SUCCESS) {
        status = measure_raw_write(bench->rig.folder, bench->max_size, &bench->raw_write);
    }
    return status;
}

static enum status add_row(struct bench *bench, enum workload workload, uint64_t size)
{
    struct row *row = &bench->rows[bench->row_count++];
    row->workload = workload;
    enum status status = measure(&bench->rig, workload, size, &row->measurement);
    if (status == SUCCESS && !bench->json) {
        print_row(bench, row);
    }
    return status;
}

static enum status sweep_sizes(struct bench *bench, enum workload workload)
{
    enum status status = SUCCESS;
    for (uint64_t size = MIN_SIZE; status == SUCCESS && size < bench->max_size; size *= SIZE_STEP) {
        status = add_row(bench, workload, size);
    }
    return status == SUCCESS ? add_row(bench, workload, bench->max_size) : status;
}

static enum status measure_everything(struct bench *bench)
{
    enum status status = scratch_fill(bench->rig.fd, bench->rig.folder, bench->max_size);
    if (status == SUCCESS) {
        status = measure_ceilings(bench);
    }
    if (status == SUCCESS && !bench->json) {
        print_heading(bench);
    }
    for (int workload = WARM_READ; status == SUCCESS && workload < WRITE_AND_SYNC; workload++) {
        status = sweep_sizes(bench, workload);
    }
    if (status == SUCCESS) {
        status = add_row(bench, WRITE_AND_SYNC, bench->max_size);
    }
    if (status == SUCCESS && bench->json) {
        print_as_json(bench);
    }
    return status;
}

enum status run_bench(int argc, char **argv)
{
    struct bench bench = {.max_size = 4 * GIB, .rig = {.folder = ".", .repeats = 5}};
    enum status status = parse_arguments(argc, argv, &bench);
    if (status != SUCCESS) {
        return status;
    }
    if (hr_device_parse(bench.device_text, &bench.device) < 0) {
        return library_failure("--device");
    }
    hr_buffer *buffer;
    if (hr_buffer_alloc(bench.device, bench.max_size, &buffer) < 0) {
        return library_failure("--max-size");
    }
    bench.rig.memory = hr_buffer_data(buffer);
    status = scratch_create(bench.rig.folder, &bench.rig.fd);
    if (status == SUCCESS) {
        status = measure_everything(&bench);
        close(bench.rig.fd);
    }
    hr_buffer_free(buffer);
    return status;
}
