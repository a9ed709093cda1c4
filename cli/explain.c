/* headrace explain */
#include <inttypes.h>

#include <headrace/explain.h>

#include "json_output.h"
#include "options.h"

static const char usage[] =
    "usage: headrace explain FILE [OPTIONS]\n\n"
    "Prints the route that a read of FILE would take and why, its split into tasks, and\n"
    "cuFile's further split. It reads at most a probe of 4 MiB.\n\n"
    "  --device DEVICE   cuda, cuda:N or cpu\n"
    "  --offset SIZE     where to start (0)\n"
    "  --size SIZE       how much to read (all)\n"
    "  --set NAME=VALUE  a setting, such as task_size=4MiB\n"
    "  --json            print the plan as JSON\n";

struct question {
    const char *path;
    const char *device_text;
    uint64_t offset;
    uint64_t size;
    bool json;
};

static enum status parse_arguments(int argc, char **argv, struct question *question)
{
    const struct command_option options[] = {
        {"--device", parse_text, (void *)&question->device_text},
        {"--offset", parse_size, &question->offset},
        {"--size", parse_size, &question->size},
        {"--set", parse_setting, NULL},
        {"--json", NULL, &question->json},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    if (status == SUCCESS && argc - optind != 1) {
        complain("explain takes one file; see `headrace explain --help`");
        return BAD_USAGE;
    }
    question->path = argv[optind];
    return status;
}

static void print_as_json(const char *path, const hr_explanation *plan)
{
    json_object *json = new_object();
    put(json, "path", new_string(path));
    put(json, "device", new_string(format_device(plan->device).chars));
    put(json, "refused", new_boolean(plan->refused));
    put(json, "nbytes", new_count(plan->nbytes));
    put_routes(json, plan->routes);
    put_reasons(json, plan->reasons, plan->reason_count);
    put(json, "tasks", new_count(plan->tasks));
    put(json, "task_size", new_count(plan->task_size));
    put(json, "threads", new_count(plan->threads));
    json_object *split = put(json, "cufile", new_object());
    put(split, "tasks", new_count(plan->cufile.tasks));
    put(split, "task_size", new_count(plan->cufile.task_size));
    put(split, "pieces", new_count(plan->cufile.pieces));
    put(split, "piece_size", new_count(plan->cufile.piece_size));
    put(split, "operations", new_count(plan->cufile.operations));
    put(split, "parallelism", new_count(plan->cufile.parallelism));
    put(split, "threshold", new_count(plan->cufile.threshold));
    put(split, "slice_size", new_count(plan->cufile.slice_size));
    put(split, "registered", new_boolean(plan->cufile.registered));
    print_json(json, "\n");
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_split(const hr_explanation *plan)
{
    const hr_cufile_split *split = &plan->cufile;
    uint64_t by_cufile = plan->routes[HR_ROUTE_GDS] + plan->routes[HR_ROUTE_CUFILE_COMPAT] +
                         plan->routes[HR_ROUTE_CUFILE_UNVERIFIED];
    printf("cuFile    %s %" PRIu64 " task%s of up to %s: %" PRIu64 " operation%s\n",
           by_cufile > 0 ? "gets" : "is not used; for a GPU it would get", split->tasks,
           plural(split->tasks), format_size(split->task_size).chars, split->operations,
           plural(split->operations));
    printf("          a task is %" PRIu64 " piece%s of %s (parallelism %" PRIu64
           ", threshold %s)\n",
           split->pieces, plural(split->pieces), format_size(split->piece_size).chars,
           split->parallelism, format_size(split->threshold).chars);
    printf("          with GDS, a buffer that is not registered is staged through cuFile's own\n"
           "          GPU buffer, in slices of at most %s\n",
           format_size(split->slice_size).chars);
}

static void print_text(const char *path, const hr_explanation *plan)
{
    printf("plan      read %s of %s into %s (%s)\n", format_size(plan->nbytes).chars, path,
           format_device(plan->device).chars, describe_device(plan->device).chars);
    print_routes_and_reasons(plan->routes, plan->reasons, plan->reason_count);
    if (plan->tasks > 0) {
        printf("tasks     %" PRIu64 " of up to %s, on %" PRIu64 " thread%s\n", plan->tasks,
               format_size(plan->task_size).chars, plan->threads, plural(plan->threads));
    }
    if (plan->cufile.tasks > 0) {
        print_split(plan);
    }
}

enum status run_explain(int argc, char **argv)
{
    struct question question = {.size = UINT64_MAX};
    enum status status = parse_arguments(argc, argv, &question);
    if (status != SUCCESS) {
        return status;
    }
    int device;
    if (hr_device_parse(question.device_text, &device) < 0) {
        return library_failure("--device");
    }
    hr_file *file;
    if (hr_open(question.path, "r", &file) < 0) {
        library_failure(NULL);
        return FAILURE;
    }
    uint64_t size = smaller(question.size, INT64_MAX - smaller(question.offset, INT64_MAX));
    hr_explanation plan = HR_EXPLANATION_INIT;
    if (hr_explain(file, NULL, size, question.offset, device, NULL, &plan) < 0) {
        status = library_failure(NULL);
    } else {
        (question.json ? print_as_json : print_text)(shown_path(question.path), &plan);
    }
    hr_close(file);
    return status;
}
