#include "cufile/library.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/symbol.h"

struct hr_cufile_library hr_cufile;
static struct hr_saved_error load_error;

#define fail_to_load(cause) hr_fail(HR_ERROR_ROUTE, ENOTSUP, "cuFile cannot be loaded (%s)", cause)

/* Tries the bare name first, to share a copy that the program has loaded already. */
static int open_library(void **library)
{
    static const char *const names[] = {"libcufile.so.0", "/usr/local/cuda/lib64/libcufile.so.0"};
    int rc = 0;
    for (size_t i = 0; i < HR_COUNT_OF(names) && *library == NULL; i++) {
        *library = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL);
        const char *cause = *library == NULL ? dlerror() : NULL;
        if (i == 0 && *library == NULL) {
            rc = fail_to_load(cause != NULL ? cause : names[i]);
        }
    }
    return *library != NULL ? 0 : rc;
}

/* Under `headrace run` the library found is our front end, which knows where NVIDIA's is. */
static int look_behind_front_end(void **library)
{
    void *(*load_real)(const char **cause);
    if (!hr_find_function(*library, "hr_load_real_cufile", (void *)&load_real)) {
        return 0;
    }
    const char *cause;
    *library = load_real(&cause);
    return *library != NULL ? 0 : fail_to_load(cause);
}

static int load(void)
{
    void *library = NULL;
    int rc = open_library(&library);
    rc = rc < 0 ? rc : look_behind_front_end(&library);
    if (rc < 0) {
        return rc;
    }
    struct link_map *module;
    hr_cufile.path = dlinfo(library, RTLD_DI_LINKMAP, (void *)&module) == 0 ? module->l_name : "";
#define FIND(name) hr_find_function(library, #name, (void *)&hr_cufile.name);
    HR_CUFILE_OPTIONAL_FUNCTIONS(FIND)
    FIND(cuFileDriverGetP2PFlags)
    bool complete = true;
#define REQUIRE(name) complete &= FIND(name)
    HR_CUFILE_FUNCTIONS(REQUIRE)
    if (!complete) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "%s lacks cuFile's functions", hr_cufile.path);
    }
    if (hr_cufile.cuFileGetVersion != NULL) {
        hr_cufile.cuFileGetVersion(&hr_cufile.version);
    }
    snprintf(hr_cufile.version_name, sizeof hr_cufile.version_name,
             hr_cufile.version > 0 ? "%d.%d" : "(unknown version)", hr_cufile.version / 1000,
             hr_cufile.version % 1000 / 10);
    return 0;
}

static void load_once(void)
{
    if (load() < 0) {
        hr_error_save(&load_error);
    }
}

int hr_cufile_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return load_error.code < 0 ? hr_error_restore(&load_error) : 0;
}
