#include "gpu/module.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Like contexts, these are never freed, and a forked child never uses them. */
struct loaded {
    struct loaded *next;
    const struct hr_module *module;
    const struct hr_context *context;
    struct hr_kernels kernels;
    const char *obstacle;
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

static const char *load(const struct hr_module *module, const struct hr_context *context,
                        struct hr_kernels *kernels)
{
    if (module->image[0] == '\0') {
        return "this build was made without nvcc";
    }
    struct hr_context_scope scope;
    if (hr_context_enter(context, &scope) < 0) {
        return "the CUDA context cannot be used";
    }
    CUmodule handle;
    CUresult result = hr_cuda.cuModuleLoadData(&handle, module->image);
    for (size_t i = 0; result == CUDA_SUCCESS && i < HR_MAX_KERNELS && module->names[i] != NULL;
         i++) {
        result = hr_cuda.cuModuleGetFunction(&kernels->functions[i], handle, module->names[i]);
    }
    hr_context_leave(&scope);
    return result == CUDA_SUCCESS ? NULL : hr_cuda_error_name(result);
}

static struct loaded *add(const struct hr_module *module, const struct hr_context *context)
{
    struct loaded *loaded = calloc(1, sizeof *loaded);
    if (loaded != NULL) {
        loaded->module = module;
        loaded->context = context;
        loaded->obstacle = load(module, context, &loaded->kernels);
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
