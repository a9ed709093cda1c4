/* TEMPORARY */
#include <stdint.h>
#include <stdlib.h>
static inline uint64_t hr_knob(const char *name, uint64_t value)
{
    const char *text = getenv(name);
    return text ? (uint64_t)atol(text) : value;
}
#define KNOB(name, value) hr_knob("X_" #name, value)
