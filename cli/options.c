#include "options.h"

#include <stdlib.h>
#include <string.h>

#define MAX_OPTIONS 32

/* getopt_long returns this plus an option's index, which no letter can be. */
#define FIRST_CODE 256

enum status parse_text(const char *name, const char *value, void *place)
{
    (void)name;
    *(const char **)place = value;
    return SUCCESS;
}

enum status parse_size(const char *name, const char *value, void *place)
{
    return hr_parse_size(value, place) < 0 ? library_failure(name) : SUCCESS;
}

enum status parse_count(const char *name, const char *value, void *place)
{
    size_t digits = strspn(value, "0123456789");
    if (digits == 0 || digits > 18 || value[digits] != '\0') {
        complain("%s takes a whole number, not '%s'", name, value);
        return BAD_USAGE;
    }
    *(uint64_t *)place = strtoull(value, NULL, 10);
    return SUCCESS;
}

enum status parse_setting(const char *name, const char *value, void *place)
{
    (void)place;
    const char *equals = strchr(value, '=');
    if (equals == NULL) {
        complain("%s takes NAME=VALUE, not '%s'", name, value);
        return BAD_USAGE;
    }
    char setting[64];
    snprintf(setting, sizeof setting, "%.*s", (int)(equals - value), value);
    return hr_configure(setting, equals + 1) < 0 ? library_failure(NULL) : SUCCESS;
}

enum status bad_option(int result, char **argv)
{
    char letter[] = {'-', (char)optopt, '\0'};
    const char *option = strncmp(argv[optind - 1], "--", 2) == 0 ? argv[optind - 1] : letter;
    complain("%s %s; see `headrace %s --help`", option,
             result == ':' ? "needs a value" : "is not an option", argv[0]);
    return BAD_USAGE;
}

enum status parse_options(int argc, char **argv, const char *usage,
                          const struct command_option *table)
{
    struct option known[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; i < MAX_OPTIONS && table[i].name != NULL; i++) {
        int has_value = table[i].parse != NULL ? required_argument : no_argument;
        known[i + 1] =
            (struct option){table[i].name + strlen("--"), has_value, NULL, FIRST_CODE + i};
    }
    enum status status = SUCCESS;
    for (int code;
         status == SUCCESS && (code = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (code == 'h') {
            fputs(usage, stdout);
            return HELP_SHOWN;
        }
        if (code < FIRST_CODE) {
            return bad_option(code, argv);
        }
        const struct command_option *option = &table[code - FIRST_CODE];
        if (option->parse != NULL) {
            status = option->parse(option->name, optarg, option->place);
        } else {
            *(bool *)option->place = true;
        }
    }
    return status;
}
