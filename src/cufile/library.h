/* NVIDIA's cuFile, found at run time. It is never unloaded. */
#ifndef HR_CUFILE_LIBRARY_H
#define HR_CUFILE_LIBRARY_H

#include <stdbool.h>
#include <sys/types.h>

#include <cufile.h>

#define HR_CUFILE_FUNCTIONS(X)                                                                     \
    X(cuFileDriverOpen)                                                                            \
    X(cuFileHandleRegister)                                                                        \
    X(cuFileHandleDeregister)                                                                      \
    X(cuFileBufRegister)                                                                           \
    X(cuFileBufDeregister)                                                                         \
    X(cuFileRead)                                                                                  \
    X(cuFileWrite)

/* NULL in versions that lack them. The statistics came with 1.15. */
#define HR_CUFILE_OPTIONAL_FUNCTIONS(X)                                                            \
    X(cuFileDriverClose_v2)                                                                        \
    X(cuFileDriverGetProperties)                                                                   \
    X(cuFileBatchIOSetUp)                                                                          \
    X(cuFileBatchIOSubmit)                                                                         \
    X(cuFileBatchIOGetStatus)                                                                      \
    X(cuFileBatchIOCancel)                                                                         \
    X(cuFileBatchIODestroy)                                                                        \
    X(cuFileGetVersion)                                                                            \
    X(cuFileUseCount)                                                                              \
    X(cuFileGetParameterSizeT)                                                                     \
    X(cuFileGetParameterBool)                                                                      \
    X(cuFileGetStatsLevel)                                                                         \
    X(cuFileSetStatsLevel)                                                                         \
    X(cuFileStatsStart)                                                                            \
    X(cuFileGetStatsL3)

struct hr_cufile_library {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the second use is a declarator. */
#define HR_DECLARE(name) __typeof__(name) *name;
    HR_CUFILE_FUNCTIONS(HR_DECLARE)
    HR_CUFILE_OPTIONAL_FUNCTIONS(HR_DECLARE)
#undef HR_DECLARE
    /* From 1.16, so the oldest header that we build with lacks it. */
    CUfileError_t (*cuFileDriverGetP2PFlags)(int storage, int *flags);
    int version; /* 1170 is 1.17; 0 if it is too old to say */
    char version_name[24];
    const char *path;
};

/* Filled once hr_cufile_load has succeeded. */
extern struct hr_cufile_library hr_cufile;

/* Loads the library without opening it, so it needs no GPU and writes no log. Thread-safe. */
int hr_cufile_load(void);

#endif
