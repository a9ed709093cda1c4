/* Functions of a library that was loaded at run time. */
#ifndef HR_BASE_SYMBOL_H
#define HR_BASE_SYMBOL_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* Sets the function pointer at `function`, to NULL if the library has no such name. */
static inline bool hr_find_function(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

#endif
