#include "codec/gpu/decoder.h"

HR_EMBED_KERNELS(deflate_image);

static const struct hr_module module = {deflate_image, {"hr_decode_deflate"}};

const struct hr_gpu_decoder hr_gpu_deflate = {&module, .launch = hr_launch_for_each_stream};
