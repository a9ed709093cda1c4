/*
 * cuFile's C interface, on Headrace's public one. The calls are declared and documented in
 * NVIDIA's header, and docs/kvikio.md lists where they differ. All are thread-safe.
 */
#ifndef HEADRACE_CUFILE_FRONT_H
#define HEADRACE_CUFILE_FRONT_H

#include <sys/types.h>

#include <cufile.h>

#include <headrace/ranges.h>

#define EXPORT __attribute__((visibility("default")))

/* Declares one of cuFile's calls under a name of ours, where not every cufile.h has its types. */
#define EXPORTED_AS(name) __asm__(#name) EXPORT

#define OK ((CUfileError_t){CU_FILE_SUCCESS, CUDA_SUCCESS})

/* errors.c. A code cannot name its cause, so these print that under `headrace run --verbose`. */

CUfileError_t refuse(CUfileOpError code, const char *cause);

/* For Headrace's last error. `for_system` is the code for one that has an errno. */
CUfileError_t refuse_as_library(CUfileOpError for_system);

/* What a read or write returns for Headrace's last error. With -1 it sets errno. */
ssize_t transfer_failure(void);

/* driver.c. One lock guards the driver's state, its parameters and the registries. */

void lock_driver(void);
void unlock_driver(void);

/* These two need the lock. */
bool driver_is_open(void);

/* Opens the driver if it is closed, as most of cuFile's calls do. `options` may be NULL. */
CUfileError_t use_driver(hr_options *options);

/* parameters.c. They need the lock. */

bool bool_parameter(CUFileBoolConfigParameter_t parameter);
size_t size_parameter(CUFileSizeTConfigParameter_t parameter);

/* handles.c. The caller closes `*file`. */
CUfileError_t find_file(CUfileHandle_t handle, hr_file **file, hr_options *options);

/* transfer.c */

struct operation {
    CUfileHandle_t handle;
    CUfileOpcode_t opcode;
    char *base;
    size_t size;
    off_t file_offset;
    off_t buffer_offset;
};

/* From now on a short cuFileRead is an error for the module that has this code. */
void fail_short_reads_for(const void *code);

/* Returns as cuFileRead does. */
ssize_t run_operation(const struct operation *operation);

/*
 * Takes the stream, flags and callbacks from `how`. `ranges`, unless NULL, are parts of the
 * operation's memory. Returns 0, or an error as cuFileRead does.
 */
ssize_t submit_operation(const struct operation *operation, const hr_ranges *ranges,
                         const hr_options *how, hr_request **request);

/* redirect.c. The C library's dlopen. */
void *plain_dlopen(const char *name, int flags);

/*
 * real.c. The library calls it, by this name and once, in place of loading cuFile itself. Returns
 * NVIDIA's cuFile as from dlopen, or NULL with a `cause` that lasts until the next dlerror.
 */
EXPORT void *hr_load_real_cufile(const char **cause);

#endif
