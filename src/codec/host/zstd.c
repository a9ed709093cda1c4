/* Zstandard frames, through libzstd. The destination is their window, so that has no limit. */
#include <pthread.h>
#include <stdbool.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "codec/host/libraries.h"

#define FUNCTIONS(X)                                                                               \
    X(ZSTD_createDCtx)                                                                             \
    X(ZSTD_freeDCtx)                                                                               \
    X(ZSTD_findFrameCompressedSize)                                                                \
    X(ZSTD_decompressDCtx)                                                                         \
    X(ZSTD_getErrorCode)

struct functions {
    FUNCTIONS(HR_FUNCTION_MEMBER)
};

static struct hr_library library = {
    "libzstd.so.1", "libzstd1", {FUNCTIONS(HR_FUNCTION_NAME)}, NULL};

/* Each thread keeps a context. Making one runs CPUID, which is slow in a virtual machine. */
static pthread_key_t context_key;
static bool has_key;

static void free_context(void *context)
{
    const struct functions *zstd = library.functions;
    zstd->ZSTD_freeDCtx(context);
}

static void make_key(void)
{
    has_key = pthread_key_create(&context_key, free_context) == 0;
}

int hr_zstd_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    return hr_library_load(&library);
}

static ZSTD_DCtx *own_context(const struct functions *zstd)
{
    ZSTD_DCtx *context = has_key ? pthread_getspecific(context_key) : NULL;
    if (context != NULL || !has_key) {
        return context;
    }
    context = zstd->ZSTD_createDCtx();
    if (pthread_setspecific(context_key, context) != 0) {
        free_context(context);
        return NULL;
    }
    return context;
}

static enum hr_fault fault_of(ZSTD_ErrorCode error)
{
    switch (error) {
    case ZSTD_error_no_error:
        return HR_FAULT_NONE;
    case ZSTD_error_memory_allocation:
        return HR_FAULT_DECLINED;
    case ZSTD_error_srcSize_wrong:
        return HR_FAULT_TRUNCATED;
    case ZSTD_error_dstSize_tooSmall:
    case ZSTD_error_dstBuffer_null:
        return HR_FAULT_TOO_LONG;
    case ZSTD_error_prefix_unknown:
    case ZSTD_error_version_unsupported:
    case ZSTD_error_frameParameter_unsupported:
    case ZSTD_error_frameParameter_windowTooLarge:
        return HR_FAULT_HEADER;
    case ZSTD_error_dictionary_wrong:
        return HR_FAULT_DICTIONARY;
    case ZSTD_error_tableLog_tooLarge:
    case ZSTD_error_maxSymbolValue_tooLarge:
    case ZSTD_error_maxSymbolValue_tooSmall:
        return HR_FAULT_TABLE;
    case ZSTD_error_checksum_wrong:
        return HR_FAULT_CHECKSUM;
    default:
        return HR_FAULT_DATA;
    }
}

/* The library would also take the formats from before RFC 8878, which the kernels do not. */
static bool starts_frame(const uint8_t *bytes, size_t count)
{
    uint32_t magic = 0;
    for (size_t i = 0; i < sizeof magic && i < count; i++) {
        magic |= (uint32_t)bytes[i] << (8 * i);
    }
    return magic == ZSTD_MAGICNUMBER || (magic & ~0xFU) == ZSTD_MAGIC_SKIPPABLE_START;
}

static enum hr_fault decode_frames(const struct functions *zstd, ZSTD_DCtx *context,
                                   const struct hr_coded *stream, size_t *decoded)
{
    for (size_t taken = 0, size; taken < stream->size; taken += size) {
        const uint8_t *frame = (const uint8_t *)stream->source + taken;
        if (!starts_frame(frame, stream->size - taken)) {
            return taken > 0 ? HR_FAULT_TRAILING : HR_FAULT_HEADER;
        }
        size = zstd->ZSTD_findFrameCompressedSize(frame, stream->size - taken);
        size_t result =
            zstd->ZSTD_getErrorCode(size) != ZSTD_error_no_error
                ? size
                : zstd->ZSTD_decompressDCtx(context, (void *)(stream->destination + *decoded),
                                            stream->decoded_size - *decoded, frame, size);
        enum hr_fault fault = fault_of(zstd->ZSTD_getErrorCode(result));
        if (fault != HR_FAULT_NONE) {
            return fault;
        }
        *decoded += result;
    }
    return HR_FAULT_NONE;
}

void hr_zstd_decode(struct hr_coded *stream)
{
    const struct functions *zstd = library.functions;
    ZSTD_DCtx *context = own_context(zstd);
    size_t decoded = 0;
    enum hr_fault fault =
        context != NULL ? decode_frames(zstd, context, stream, &decoded) : HR_FAULT_DECLINED;
    hr_conclude_stream(stream, fault, decoded);
}
