/* Functions of a library that was loaded at run time. */
#ifndef HR_BASE_SYMBOL_H
#define HR_BASE_SYMBOL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/*
 * The soname of a library that a wheel carries. The wheel's copy has one of its own, or the loader
 * would also give it to whoever asks for the usual name.
 */
#ifdef HR_IN_WHEEL
#define HR_CARRIED_LIBRARY(name) "libheadrace-" name
#else
#define HR_CARRIED_LIBRARY(name) "lib" name
#endif

/* Sets the function pointer at `function`, to NULL if the library has no such name. */
static inline bool hr_find_function(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

#endif
