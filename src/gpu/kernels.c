#include "gpu/kernels.h"

#include "base/arith.h"

HR_EMBED_KERNELS(gather_image);

enum {
    SURVEY,
    GATHER
};

static const struct hr_module module = {
    gather_image, {[SURVEY] = "hr_survey_ranges", [GATHER] = "hr_gather_ranges"}};

const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle)
{
    return hr_module_load(&module, context, obstacle);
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
    return launch(kernels->functions[SURVEY], job, HR_GATHER_THREADS, stream);
}

int hr_kernels_gather(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream)
{
    return launch(kernels->functions[GATHER], job, HR_TILE_RANGES, stream);
}

int hr_mapped_address(const void *pinned, uint64_t *address)
{
    CUdeviceptr mapped = 0;
    int rc = HR_CUDA(cuMemHostGetDevicePointer, &mapped, (void *)pinned, 0);
    *address = mapped;
    return rc;
}
