#include "gpu/module.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* The compute capability of the oldest GPU that the kernels are built for. */
#define TURING 75

/* Of a CUDA version such as 12090, for "%d.%d". */
#define MAJOR_AND_MINOR(version) (version) / 1000, (version) % 1000 / 10

/* Like contexts, these are never freed, and a forked child never uses them. */
struct loaded {
    struct loaded *next;
    const struct hr_module *module;
    const struct hr_context *context;
    struct hr_kernels kernels;
    const char *obstacle;
    char explanation[128]; /* holds the obstacle, unless that is a constant */
};

static struct loaded *_Atomic all_loaded;
static pthread_mutex_t loading_lock = PTHREAD_MUTEX_INITIALIZER;

static struct loaded *find(const struct hr_module *module, const struct hr_context *context)
{
    struct loaded *loaded = all_loaded;
    while (loaded != NULL && (loaded->module != module || loaded->context != context)) {
        loaded = loaded->next;
    }
    return loaded;
}

/* The driver's own error does not say whether the GPU or the driver is too old. */
static const char *explain(struct loaded *loaded, CUresult result)
{
    bool has_no_usable_code =
        result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_IMAGE ||
        result == CUDA_ERROR_INVALID_PTX || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    int device = hr_context_device(loaded->context);
    int major;
    int minor;
    int driver;
    if (!has_no_usable_code ||
        hr_cuda.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                     device) != CUDA_SUCCESS ||
        hr_cuda.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                     device) != CUDA_SUCCESS ||
        hr_cuda.cuDriverGetVersion(&driver) != CUDA_SUCCESS) {
        return hr_cuda_error_name(result);
    }
    if ((10 * major) + minor < TURING) {
        snprintf(
            loaded->explanation, sizeof loaded->explanation,
            "the kernels need compute capability 7.5 (Turing) or later, and this GPU has %d.%d",
            major, minor);
    } else if (driver < HR_KERNELS_CUDA_VERSION) {
        snprintf(loaded->explanation, sizeof loaded->explanation,
                 "on this GPU the kernels need a driver for CUDA %d.%d or later, and this one is "
                 "for %d.%d",
                 MAJOR_AND_MINOR(HR_KERNELS_CUDA_VERSION), MAJOR_AND_MINOR(driver));
    } else {
        return hr_cuda_error_name(result);
    }
    return loaded->explanation;
}

static const char *load(struct loaded *loaded)
{
    const struct hr_module *module = loaded->module;
    if (module->image[0] == '\0') {
        return "this build was made without a CUDA compiler";
    }
    struct hr_context_scope scope;
    if (hr_context_enter(loaded->context, &scope) < 0) {
        return "the CUDA context cannot be used";
    }
    CUmodule handle;
    CUresult result = hr_cuda.cuModuleLoadData(&handle, module->image);
    for (size_t i = 0; result == CUDA_SUCCESS && i < HR_MAX_KERNELS && module->names[i] != NULL;
         i++) {
        result =
            hr_cuda.cuModuleGetFunction(&loaded->kernels.functions[i], handle, module->names[i]);
    }
    hr_context_leave(&scope);
    return result == CUDA_SUCCESS ? NULL : explain(loaded, result);
}

static struct loaded *add(const struct hr_module *module, const struct hr_context *context)
{
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (loaded != NULL) {
        loaded->module = module;
        loaded->context = context;
        loaded->obstacle = load(loaded);
        loaded->next = all_loaded;
        all_loaded = loaded;
    }
    return loaded;
}

const struct hr_kernels *hr_module_load(const struct hr_module *module,
                                        const struct hr_context *context, const char **obstacle)
{
    struct loaded *loaded = find(module, context);
    if (loaded == NULL) {
        pthread_mutex_lock(&loading_lock);
        loaded = find(module, context);
        if (loaded == NULL) {
            loaded = add(module, context);
        }
        pthread_mutex_unlock(&loading_lock);
    }
    *obstacle = loaded != NULL ? loaded->obstacle : "out of memory";
    return *obstacle == NULL ? &loaded->kernels : NULL;
}
