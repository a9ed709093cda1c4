/* TEMPORARY */
#include <stdlib.h>
#define KNOB(name, value)                                                                          \
    ({                                                                                             \
        static _Atomic long k_ = -1;                                                               \
        if (k_ < 0) {                                                                              \
            const char *t_ = getenv("X_" #name);                                                   \
            k_ = t_ ? atol(t_) : (long)(value);                                                    \
        }                                                                                          \
        (uint64_t)k_;                                                                              \
    })
