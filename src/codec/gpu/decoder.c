#include "codec/gpu/decoder.h"

#include "codec/gpu/kernels.h"
#include "codec/packed/kernels.h"

int hr_launch_for_each_stream(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                              CUstream stream)
{
    struct hr_stream_job job = {batch->table, batch->codec};
    return hr_launch(kernels->functions[0], batch->count, HR_DECODE_THREADS, &job, stream);
}

const struct hr_gpu_decoder *hr_gpu_decoder_of(hr_codec codec)
{
    static const struct hr_gpu_decoder *const decoders[HR_CODEC_COUNT] = {
        [HR_CODEC_SNAPPY] = &hr_gpu_snappy,
        [HR_CODEC_LZ4] = &hr_gpu_lz4,
        [HR_CODEC_ZSTD] = &hr_gpu_zstd,
        [HR_CODEC_DEFLATE] = &hr_gpu_deflate,
        [HR_CODEC_ZLIB] = &hr_gpu_deflate,
        [HR_CODEC_GZIP] = &hr_gpu_deflate,
        [HR_CODEC_PACKED] = &hr_packed_gpu_decoder,
        [HR_CODEC_HADOOP_LZ4] = &hr_gpu_lz4};
    return decoders[codec];
}
