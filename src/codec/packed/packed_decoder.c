#include "codec/packed/kernels.h"

HR_EMBED_KERNELS(packed_decoder_image);

static const struct hr_module module = {packed_decoder_image, {"hr_decode_packed"}};

static int launch(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream)
{
    return hr_launch(kernels->functions[0], batch->count, HR_PACKED_THREADS, &batch->table, stream);
}

const struct hr_gpu_decoder hr_packed_gpu_decoder = {&module, .launch = launch};
