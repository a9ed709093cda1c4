/* headrace stats */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "options.h"
#include "stats_formats.h"

static const char usage[] =
    "usage: headrace stats PID [OPTIONS]\n\n"
    "Prints what a running process has moved with Headrace, by GPU and by route. Nothing has\n"
    "to be switched on beforehand. Only its own user and root may ask.\n\n"
    "  --watch             repeat until the process ends\n"
    "  --interval SECONDS  how often, for --watch (1)\n"
    "  --json              print JSON, one line each time\n"
    "  --prometheus        print Prometheus's text format\n";

struct viewing {
    int pid;
    void (*print)(const struct sample *sample);
    double interval;
    bool watch;
};

static enum status parse_interval(const char *name, const char *value, void *place)
{
    double *seconds = place;
    char *end;
    *seconds = strtod(value, &end);
    if (*end != '\0' || !(*seconds >= 0.01 && *seconds <= 86400)) {
        complain("%s takes from 0.01 to 86400 seconds, not '%s'", name, value);
        return BAD_USAGE;
    }
    return SUCCESS;
}

static enum status parse_arguments(int argc, char **argv, struct viewing *viewing)
{
    bool json = false;
    bool prometheus = false;
    const struct command_option options[] = {
        {"--watch", NULL, &viewing->watch},
        {"--interval", parse_interval, &viewing->interval},
        {"--json", NULL, &json},
        {"--prometheus", NULL, &prometheus},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    if (json || prometheus) {
        viewing->print = json ? print_stats_json : print_stats_prometheus;
    }
    char *end = NULL;
    long pid = argc - optind == 1 ? strtol(argv[optind], &end, 10) : 0;
    if (status == SUCCESS && (pid < 1 || pid > INT_MAX || *end != '\0')) {
        complain("stats takes the number of one process; see `headrace stats --help`");
        return BAD_USAGE;
    }
    viewing->pid = (int)pid;
    return status;
}

static void pause_for(double seconds)
{
    struct timespec duration = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    nanosleep(&duration, NULL);
}

/* A process that has ended but is not yet reaped has no descriptors, and they belong to root. */
static bool means_it_ended(int rc)
{
    return rc == -ESRCH || rc == -ENODATA || rc == -EACCES;
}

static enum status watch(const struct viewing *viewing, hr_stats *stats)
{
    bool is_text = viewing->print == print_stats_text;
    const char *separator = isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n";
    double taken = seconds_on(CLOCK_MONOTONIC);
    int rc = 0;
    while (rc == 0 && fflush(stdout) == 0) {
        pause_for(viewing->interval);
        hr_stats *earlier = stats;
        rc = hr_stats_read(viewing->pid, &stats);
        double now = seconds_on(CLOCK_MONOTONIC);
        if (rc == 0) {
            fputs(is_text ? separator : "", stdout);
            viewing->print(&(struct sample){viewing->pid, stats, earlier, now - taken});
        }
        hr_stats_free(earlier);
        taken = now;
    }
    hr_stats_free(stats);
    return rc == 0 || means_it_ended(rc) ? SUCCESS : library_failure(NULL);
}

enum status run_stats(int argc, char **argv)
{
    struct viewing viewing = {.print = print_stats_text, .interval = 1};
    enum status status = parse_arguments(argc, argv, &viewing);
    if (status != SUCCESS) {
        return status;
    }
    hr_stats *stats;
    if (hr_stats_read(viewing.pid, &stats) < 0) {
        return library_failure(NULL);
    }
    viewing.print(&(struct sample){.pid = viewing.pid, .stats = stats});
    if (viewing.watch) {
        return watch(&viewing, stats);
    }
    hr_stats_free(stats);
    return SUCCESS;
}
