/* Our soname catches those who ask for libcufile.so.0. This catches its other names, and paths. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "front.h"

#define STEM "libcufile.so"

typedef void *open_function(const char *name, int flags);

/* Other libraries' constructors may come here before ours would run. */
__attribute__((noinline)) static open_function *next_dlopen(void)
{
    static void *_Atomic next;
    if (next == NULL) {
        void *found = dlsym(RTLD_NEXT, "dlopen");
        next = found != NULL ? found : dlsym(RTLD_DEFAULT, "dlopen");
    }
    return (open_function *)next;
}

void *plain_dlopen(const char *name, int flags)
{
    return next_dlopen()(name, flags);
}

static bool names_cufile(const char *path)
{
    const char *name = path != NULL ? basename(path) : "";
    return strncmp(name, STEM, strlen(STEM)) == 0 &&
           (name[strlen(STEM)] == '\0' || name[strlen(STEM)] == '.');
}

/* The loader takes $ORIGIN and the run path from its return address, so this must end in a jump. */
EXPORT void *dlopen(const char *file, int mode)
{
    return next_dlopen()(names_cufile(file) ? STEM ".0" : file, mode);
}
