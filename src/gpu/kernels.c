#include "gpu/kernels.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"

#ifdef HR_FATBIN_PATH
__asm__(".pushsection .rodata\n"
        ".balign 16\n"
        "hr_fatbin:\n"
        ".incbin \"" HR_FATBIN_PATH "\"\n"
        ".popsection");
extern const char hr_fatbin[] __attribute__((visibility("hidden")));
#else
static const char *const hr_fatbin = NULL;
#endif

/* Like contexts, these are never freed, and a forked child never uses them. */
struct loaded {
    struct loaded *next;
    const struct hr_context *context;
    struct hr_kernels kernels;
    const char *obstacle;
};

static struct loaded *_Atomic all_loaded;
static pthread_mutex_t loading_lock = PTHREAD_MUTEX_INITIALIZER;

static struct loaded *find(const struct hr_context *context)
{
    struct loaded *loaded = all_loaded;
    while (loaded != NULL && loaded->context != context) {
        loaded = loaded->next;
    }
    return loaded;
}

static const char *load(const struct hr_context *context, struct hr_kernels *kernels)
{
    const void *image = hr_fatbin;
    if (image == NULL) {
        return "this build was made without nvcc";
    }
    struct hr_context_scope scope;
    if (hr_context_enter(context, &scope) < 0) {
        return "the CUDA context cannot be used";
    }
    CUmodule module;
    CUresult result = hr_cuda.cuModuleLoadData(&module, image);
    if (result == CUDA_SUCCESS) {
        result = hr_cuda.cuModuleGetFunction(&kernels->survey, module, "hr_survey_ranges");
    }
    if (result == CUDA_SUCCESS) {
        result = hr_cuda.cuModuleGetFunction(&kernels->gather, module, "hr_gather_ranges");
    }
    hr_context_leave(&scope);
    return result == CUDA_SUCCESS ? NULL : hr_cuda_error_name(result);
}

static struct loaded *add(const struct hr_context *context)
{
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (loaded != NULL) {
        loaded->context = context;
        loaded->obstacle = load(context, &loaded->kernels);
        loaded->next = all_loaded;
        all_loaded = loaded;
    }
    return loaded;
}

const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle)
{
    struct loaded *loaded = find(context);
    if (loaded == NULL) {
        pthread_mutex_lock(&loading_lock);
        loaded = find(context);
        if (loaded == NULL) {
            loaded = add(context);
        }
        pthread_mutex_unlock(&loading_lock);
    }
    *obstacle = loaded != NULL ? loaded->obstacle : "out of memory";
    return *obstacle == NULL ? &loaded->kernels : NULL;
}

static int launch(CUfunction kernel, const struct hr_gather *job, uint64_t ranges_per_block,
                  CUstream stream)
{
    void *arguments[] = {(void *)job};
    return HR_CUDA(cuLaunchKernel, kernel, (unsigned)hr_divide_up(job->count, ranges_per_block), 1,
                   1, HR_GATHER_THREADS, 1, 1, 0, stream, arguments, NULL);
}

int hr_kernels_survey(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream)
{
    return launch(kernels->survey, job, HR_GATHER_THREADS, stream);
}

int hr_kernels_gather(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream)
{
    return launch(kernels->gather, job, HR_TILE_RANGES, stream);
}

int hr_mapped_address(const void *pinned, uint64_t *address)
{
    CUdeviceptr mapped = 0;
    int rc = HR_CUDA(cuMemHostGetDevicePointer, &mapped, (void *)pinned, 0);
    *address = mapped;
    return rc;
}
