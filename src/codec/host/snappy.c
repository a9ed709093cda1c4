/* A bare Snappy block, through libsnappy. */
#include <snappy-c.h>

#include "base/symbol.h"
#include "codec/host/libraries.h"

#define FUNCTIONS(X) X(snappy_uncompressed_length) X(snappy_uncompress)

struct functions {
    FUNCTIONS(HR_FUNCTION_MEMBER)
};

static struct hr_library library = {
    HR_CARRIED_LIBRARY("snappy.so.1"), "libsnappy1v5", {FUNCTIONS(HR_FUNCTION_NAME)}, NULL};

int hr_snappy_load(void)
{
    return hr_library_load(&library);
}

void hr_snappy_decode(struct hr_coded *stream)
{
    const struct functions *snappy = library.functions;
    const char *source = (const char *)stream->source;
    size_t length = 0;
    enum hr_fault fault = HR_FAULT_NONE;
    if (snappy->snappy_uncompressed_length(source, stream->size, &length) != SNAPPY_OK) {
        fault = HR_FAULT_HEADER;
    } else if (length <= stream->decoded_size &&
               snappy->snappy_uncompress(source, stream->size, (char *)stream->destination,
                                         &length) != SNAPPY_OK) {
        fault = HR_FAULT_DATA;
    }
    hr_conclude_stream(stream, fault, length);
}
