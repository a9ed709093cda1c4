/* Looks in a fat binary for code that the GPU and the driver can run, by NVIDIA's rules. */
#include "double.h"

#define MAGIC 0xBA55ED50U
#define PTX 1

struct header {
    uint32_t magic;
    uint16_t version;
    uint16_t header_size;
    uint64_t size;
};

struct entry {
    uint16_t kind;
    uint16_t version;
    uint32_t header_size;
    uint64_t size;
    uint64_t unused;
    uint16_t minor; /* of the PTX instruction set */
    uint16_t major;
    int32_t capability;
};

CUresult check_fatbin(const void *image)
{
    const struct header *header = image;
    if (header->magic != MAGIC) {
        return CUDA_ERROR_INVALID_IMAGE;
    }
    CUresult result = CUDA_ERROR_NO_BINARY_FOR_GPU;
    const char *at = (const char *)image + header->header_size;
    for (const char *end = at + header->size; at < end;) {
        const struct entry *entry = (const struct entry *)at;
        at += entry->header_size + entry->size;
        if (entry->capability > compute_capability()) {
            continue;
        }
        /* PTX 8.x came with CUDA 12.x, give or take a minor release. */
        bool can_run = entry->kind == PTX
                           ? (1000 * (entry->major + 4)) + (10 * entry->minor) <= cuda_version()
                           : entry->capability / 10 == compute_capability() / 10;
        if (can_run) {
            return CUDA_SUCCESS;
        }
        result = entry->kind == PTX ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : result;
    }
    return result;
}
