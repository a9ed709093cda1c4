/* A Brotli stream, through libbrotlidec. */
#include <brotli/decode.h>

#include "base/symbol.h"
#include "codec/host/libraries.h"

#define FUNCTIONS(X)                                                                               \
    X(BrotliDecoderCreateInstance)                                                                 \
    X(BrotliDecoderDestroyInstance) X(BrotliDecoderDecompressStream) X(BrotliDecoderGetErrorCode)

struct functions {
    FUNCTIONS(HR_FUNCTION_MEMBER)
};

static struct hr_library library = {
    HR_CARRIED_LIBRARY("brotlidec.so.1"), "libbrotli1", {FUNCTIONS(HR_FUNCTION_NAME)}, NULL};

int hr_brotli_load(void)
{
    return hr_library_load(&library);
}

static enum hr_fault fault_of(BrotliDecoderResult result, BrotliDecoderErrorCode error)
{
    switch (result) {
    case BROTLI_DECODER_RESULT_SUCCESS:
        return HR_FAULT_NONE;
    case BROTLI_DECODER_RESULT_NEEDS_MORE_INPUT:
        return HR_FAULT_TRUNCATED;
    case BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT:
        return HR_FAULT_TOO_LONG;
    default:
        return error >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES &&
                       error <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES
                   ? HR_FAULT_DECLINED
                   : HR_FAULT_DATA;
    }
}

void hr_brotli_decode(struct hr_coded *stream)
{
    const struct functions *brotli = library.functions;
    BrotliDecoderState *state = brotli->BrotliDecoderCreateInstance(NULL, NULL, NULL);
    if (state == NULL) {
        stream->fault = HR_FAULT_DECLINED;
        return;
    }
    const uint8_t *source = (const uint8_t *)stream->source;
    uint8_t *destination = (uint8_t *)stream->destination;
    size_t left = stream->size;
    size_t room = stream->decoded_size;
    BrotliDecoderResult result =
        brotli->BrotliDecoderDecompressStream(state, &left, &source, &room, &destination, NULL);
    enum hr_fault fault = fault_of(result, brotli->BrotliDecoderGetErrorCode(state));
    brotli->BrotliDecoderDestroyInstance(state);
    fault = fault == HR_FAULT_NONE && left > 0 ? HR_FAULT_TRAILING : fault;
    hr_conclude_stream(stream, fault, stream->decoded_size - room);
}
