/* headrace run */
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "options.h"

#define CUFILE "libcufile.so.0"

static const char usage[] =
    "usage: headrace run [OPTIONS] -- COMMAND [ARGUMENTS]\n\n"
    "Runs COMMAND and its children with Headrace in the place of cuFile and of the Python\n"
    "package kvikio. It also serves the loads and saves of PyTorch, transformers, diffusers\n"
    "and safetensors. COMMAND takes over this process, with its PID and its exit status.\n\n"
    "  --set NAME=VALUE  a setting, such as cache=bypass\n"
    "  --verbose         say what was served and why anything was not, and print the\n"
    "                    cause of each error that a call to cuFile returns\n";

static enum status set_variable(const char *name, const char *value)
{
    if (setenv(name, value, 1) < 0) {
        complain("cannot set %s: %s", name, strerror(errno));
        return FAILURE;
    }
    return SUCCESS;
}

static enum status export_setting(const char *assignment)
{
    enum status status = parse_setting("--set", assignment, NULL);
    if (status != SUCCESS) {
        return status;
    }
    int length = (int)strcspn(assignment, "=");
    char name[80];
    snprintf(name, sizeof name, "HEADRACE_%.*s", length, assignment);
    for (char *letter = name; *letter != '\0'; letter++) {
        *letter = (char)toupper((unsigned char)*letter);
    }
    return set_variable(name, assignment + length + 1);
}

enum position {
    FIRST,
    LAST
};

static enum status add_to_list(const char *name, const char *item, enum position position)
{
    const char *others = getenv(name);
    if (others == NULL || *others == '\0') {
        return set_variable(name, item);
    }
    char *list;
    if (asprintf(&list, "%s:%s", position == FIRST ? item : others,
                 position == FIRST ? others : item) < 0) {
        complain("there is no memory");
        return FAILURE;
    }
    enum status status = set_variable(name, list);
    free(list);
    return status;
}

static enum status find_front_end(char path[PATH_MAX])
{
    static const char *const places[] = {FRONT_END_PLACES};
    char command[PATH_MAX];
    if (realpath("/proc/self/exe", command) == NULL) {
        complain("cannot find where this command is installed: %s", strerror(errno));
        return FAILURE;
    }
    int folder_length = (int)(strrchr(command, '/') - command);
    for (size_t i = 0; i < sizeof places / sizeof places[0]; i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%.*s/%s/" CUFILE, folder_length, command, places[i]);
        if (realpath(candidate, path) != NULL) {
            return SUCCESS;
        }
    }
    complain("there is no %s/" CUFILE " beside '%s'; install Headrace again", places[0], command);
    return FAILURE;
}

/* Once our library has its name, the loader can no longer be asked where NVIDIA's is. */
static enum status note_real_cufile(void)
{
    void *library =
        getenv("HEADRACE_REAL_CUFILE") == NULL ? dlopen(CUFILE, RTLD_LAZY | RTLD_LOCAL) : NULL;
    struct link_map *module;
    char path[PATH_MAX];
    bool is_found = library != NULL && dlsym(library, "hr_load_real_cufile") == NULL &&
                    dlinfo(library, RTLD_DI_LINKMAP, (void *)&module) == 0 &&
                    realpath(module->l_name, path) != NULL;
    return is_found ? set_variable("HEADRACE_REAL_CUFILE", path) : SUCCESS;
}

/* The library comes last, since a sanitizer or an allocator must be first. */
static enum status export_front_ends(const char *library)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(library, '/') - library), library);
    if (strpbrk(folder, ":;") != NULL) {
        complain("a search path cannot hold '%s', which has a colon or a semicolon", folder);
        return FAILURE;
    }
    /* LD_PRELOAD is split at spaces too. */
    bool has_space = strchr(folder, ' ') != NULL;
    enum status status = has_space ? add_to_list("LD_LIBRARY_PATH", folder, FIRST) : SUCCESS;
    if (status == SUCCESS) {
        status = add_to_list("LD_PRELOAD", has_space ? CUFILE : library, LAST);
    }
    return status != SUCCESS ? status : add_to_list("PYTHONPATH", folder, FIRST);
}

/*
 * Without this variable cuDF keeps KvikIO from cuFile. `off` would not do, since KvikIO then fails
 * on a file that refuses O_DIRECT. For cuFile it opens a file twice, which breaks an upload on some
 * mounts; whoever has set KVIKIO_AUTO_DIRECT_IO_WRITE may have done so to prevent that.
 */
static enum status let_cudf_use_cufile(void)
{
    const char *mode = getenv("KVIKIO_COMPAT_MODE");
    bool has_chosen =
        (mode != NULL && *mode != '\0') || getenv("KVIKIO_AUTO_DIRECT_IO_WRITE") != NULL;
    return has_chosen ? SUCCESS : set_variable("KVIKIO_COMPAT_MODE", "auto");
}

static enum status become(char **command)
{
    char library[PATH_MAX];
    enum status status = find_front_end(library);
    status = status != SUCCESS ? status : note_real_cufile();
    status = status != SUCCESS ? status : export_front_ends(library);
    status = status != SUCCESS ? status : let_cudf_use_cufile();
    if (status != SUCCESS) {
        return status;
    }
    execvp(command[0], command);
    status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    complain("cannot run '%s': %s", command[0], strerror(errno));
    return status;
}

enum status run_program(int argc, char **argv)
{
    static const struct option options[] = {
        {"set", required_argument, NULL, 'S'},
        {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;) {
        enum status status;
        switch (option) {
        case 'S':
            status = export_setting(optarg);
            break;
        case 'v':
            status = set_variable("HEADRACE_RUN_VERBOSE", "1");
            break;
        case 'h':
            fputs(usage, stdout);
            return SUCCESS;
        default:
            status = bad_option(option, argv);
        }
        if (status != SUCCESS) {
            return status;
        }
    }
    if (optind == argc) {
        complain("run takes a command; see `headrace run --help`");
        return BAD_USAGE;
    }
    return become(argv + optind);
}
