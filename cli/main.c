/* Picks the command. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "keys.h"

static const struct {
    const char *name;
    enum status (*run)(int argc, char **argv);
    const char *summary;
} commands[] = {
    {"read", run_read, "read a file into the GPU, and report the rate and the route"},
    {"bench", run_bench, "measure this machine's ceilings, and Headrace against them"},
    {"check", run_check, "say whether GPUDirect Storage can work here, and what to mend"},
    {"explain", run_explain, "print the route and the tasks that a read would have, and why"},
    {"stats", run_stats, "print what a running process has moved, by GPU and route"},
    {"csv", run_csv, "read a CSV file into columns, and print its schema, first rows and rate"},
    {"parquet", run_parquet, "the same for Parquet, with chosen columns and filters"},
    {"orc", run_orc, "the same for ORC"},
    {"pack", run_pack, "compress safetensors files without loss, so that they load faster"},
    {"unpack", run_unpack, "restore packed files to the very bytes that they were made from"},
    {"run", run_program,
     "run an unchanged PyTorch, transformers, KvikIO or cuFile program on Headrace"},
};

#define COMMAND_COUNT (sizeof commands / sizeof commands[0])

static void print_usage(FILE *stream)
{
    fputs("usage: headrace COMMAND [OPTIONS]\n\n"
          "Moves data between storage and NVIDIA GPU memory.\n\n",
          stream);
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    }
    fputs("\nEach command has --help. `headrace --version` prints the version.\n", stream);
}

static enum status dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return BAD_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("headrace %s\n", hr_version());
        return SUCCESS;
    }
    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (strcmp(argv[1], commands[i].name) == 0) {
            return commands[i].run(argc - 1, argv + 1);
        }
    }
    complain("there is no command '%s'; see `headrace --help`", shown_path(argv[1]));
    return BAD_USAGE;
}

int main(int argc, char **argv)
{
    /* A file size limit should be an error, not a death. Another program would inherit that. */
    if (argc < 2 || strcmp(argv[1], "run") != 0) {
        signal(SIGXFSZ, SIG_IGN);
    }
    hr_set_key_provider(provide_keys, NULL);
    enum status status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        complain("cannot write the output: %s", strerror(errno));
        return FAILURE;
    }
    return status == HELP_SHOWN ? SUCCESS : (int)status;
}
