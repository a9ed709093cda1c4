#include "codec/gpu/decoder.h"
#include "codec/gpu/kernels.h"

HR_EMBED_KERNELS(lz4_image);

static const struct hr_module module = {lz4_image, {"hr_decode_lz4", "hr_decode_hadoop_lz4"}};

static int launch(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream)
{
    struct hr_stream_job job = {batch->table, batch->codec};
    CUfunction kernel = kernels->functions[batch->codec == HR_CODEC_HADOOP_LZ4 ? 1 : 0];
    return hr_launch(kernel, batch->count, HR_DECODE_THREADS, &job, stream);
}

const struct hr_gpu_decoder hr_gpu_lz4 = {&module, .launch = launch};
