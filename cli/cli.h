/* What the commands share. */
#ifndef HEADRACE_CLI_H
#define HEADRACE_CLI_H

#include <stdio.h>
#include <time.h>

#include <headrace/remote.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Exit statuses. Functions that return one have already printed its message. */
enum status {
    HELP_SHOWN = -1, /* ends a command early, which then exits with SUCCESS */
    SUCCESS = 0,
    FAILURE = 1,
    BAD_USAGE = 2,
    CANNOT_RUN = 126, /* these two as in a shell */
    NOT_FOUND = 127
};

enum status run_read(int argc, char **argv);
enum status run_bench(int argc, char **argv);
enum status run_check(int argc, char **argv);
enum status run_explain(int argc, char **argv);
enum status run_stats(int argc, char **argv);
enum status run_csv(int argc, char **argv);
enum status run_parquet(int argc, char **argv);
enum status run_orc(int argc, char **argv);
enum status run_pack(int argc, char **argv);
enum status run_unpack(int argc, char **argv);
enum status run_program(int argc, char **argv);

void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the library's last error, after `context` unless that is NULL. */
enum status library_failure(const char *context);

struct text {
    char chars[160];
};

/* Such as "1.5 GiB". */
struct text format_size(uint64_t bytes);

/* Such as "12.3 ms". */
struct text format_duration(double seconds);

/* "cpu" or "cuda:N". */
struct text format_device(int device);

/* The GPU's product name, or "host memory". */
struct text describe_device(int device);

/* The path without a URL's secrets. It lasts until the next call. */
const char *shown_path(const char *path);

/* Draws a bar on the standard error, which is a terminal, until it is cleared. */
void show_progress(uint64_t done, uint64_t total, double seconds);
void clear_progress(void);

/* Prints a line for each route that was taken, and for each reason. */
void print_routes_and_reasons(const uint64_t routes[HR_MAX_ROUTES],
                              const char reasons[][HR_REASON_MAX], size_t count);

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline double seconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

static inline double gigabytes_per(uint64_t bytes, double seconds)
{
    return seconds > 0 ? (double)bytes / seconds / 1e9 : 0;
}

#endif
