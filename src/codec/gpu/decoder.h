/* Decodes a batch of streams that lie in GPU memory. Everything here is thread-safe. */
#ifndef HR_CODEC_GPU_DECODER_H
#define HR_CODEC_GPU_DECODER_H

#include "codec/coded.h"
#include "gpu/module.h"

/* The scratch memory that every batch needs, beside what its streams do. */
#define HR_BATCH_SCRATCH 256

struct hr_coded_batch {
    hr_codec codec;
    const struct hr_coded *streams; /* on the host; read only during the launch */
    uint32_t count;                 /* at least 1 */
    uint64_t table;   /* their copy on the GPU, in the stream's order. It gets the results. */
    uint64_t scratch; /* on the GPU, aligned to 256 bytes, with any contents */
};

struct hr_gpu_decoder {
    const struct hr_module *module;
    /* The scratch memory for one stream. NULL if it needs none. */
    uint64_t (*scratch_size)(const struct hr_coded *stream);
    /* Queues the module's kernels, with the context entered. */
    int (*launch)(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream);
    /* Likewise, a look at the streams' headers that lessens their scratch memory. May be NULL. */
    int (*survey)(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                  CUstream stream);
};

extern const struct hr_gpu_decoder hr_gpu_deflate;
extern const struct hr_gpu_decoder hr_gpu_lz4;
extern const struct hr_gpu_decoder hr_gpu_snappy;
extern const struct hr_gpu_decoder hr_gpu_zstd;

/* A `launch` that gives each stream a block of the module's first kernel. */
int hr_launch_for_each_stream(const struct hr_kernels *kernels, const struct hr_coded_batch *batch,
                              CUstream stream);

/* NULL if only the host can decode it. */
const struct hr_gpu_decoder *hr_gpu_decoder_of(hr_codec codec);

#endif
